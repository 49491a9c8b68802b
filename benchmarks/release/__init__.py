"""This checkout against an earlier commit. Run `python -m benchmarks.release`."""
