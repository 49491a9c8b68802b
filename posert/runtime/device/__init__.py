"""The stages of a frame on a GPU: graphs for the work around the networks, and their start-up check."""
