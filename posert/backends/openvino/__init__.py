"""OpenVINO on an x86 CPU."""
