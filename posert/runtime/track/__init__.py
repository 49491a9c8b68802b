"""Following and smoothing poses over time."""
