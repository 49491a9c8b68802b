"""The 3D pose of objects from one camera, in real time."""
