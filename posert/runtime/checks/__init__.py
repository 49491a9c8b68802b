"""What a GPU's answers are checked on, and how they are compared with the CPU's."""
