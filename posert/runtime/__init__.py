"""From a frame to poses: detect, crop, predict, place and track."""
