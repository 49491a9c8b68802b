"""Matching views of a shape with a picture by edges and colours, with no network."""
