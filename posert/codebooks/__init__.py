"""Posed descriptors: building, searching and refining."""
