"""The networks. Each takes (n, channels, height, width) BGR from 0 to 255."""
