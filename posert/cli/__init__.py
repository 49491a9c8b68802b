"""Thin commands over the library. Each imports what is heavy only once its arguments are good."""
