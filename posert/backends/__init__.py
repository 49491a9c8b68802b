"""A backend only runs a graph. `table` lists the backends, and `choice` starts a network on one."""
