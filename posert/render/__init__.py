"""Meshes to pictures, with no display, OpenGL or torch."""
