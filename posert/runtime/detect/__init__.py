"""Finding boxes in a frame."""
