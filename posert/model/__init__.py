"""A model: its manifest, its objects, its file and the checks on it."""
