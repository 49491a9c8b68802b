"""The viewpoint network, its loss and its recipe. The network takes (n, channels, height, width) BGR from 0 to 255."""
