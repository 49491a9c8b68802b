"""From boxes to labels, rotations and translations."""
