"""From a checkpoint, or someone else's network, to a model file."""
