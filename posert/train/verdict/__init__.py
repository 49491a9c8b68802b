"""Whether a descriptor model is good enough, judged on held-out frames as users will run it, and what to try if not."""
