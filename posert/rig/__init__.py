"""A camera in a robot's cell: its lens, where it is mounted, and the frame that the arm works in."""
