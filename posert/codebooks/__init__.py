"""Posed descriptors: grids, the codebook and every kind of search."""
