"""Render and compare: correcting a pose against the object's shape, and saying how well it fits."""
