"""Frames from files, streams and cameras."""
