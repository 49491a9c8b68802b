"""Rotations, cameras, boxes and the crop, in numpy and OpenCV."""
