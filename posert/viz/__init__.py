"""Drawing, saved video and the live page."""
