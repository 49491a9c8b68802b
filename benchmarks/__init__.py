"""posert against what a user could assemble from stock tools. Run `python -m benchmarks`."""
