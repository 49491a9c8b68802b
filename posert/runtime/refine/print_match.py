"""Whether a drawing's print is the crop's. A box half a turn off has the right outline, and only this is wrong."""

import numpy as np

from posert.arrays import Array

_STRONG_PRINT = 30.0  # the deviation of the cells' colours, of 255, at which a print counts in full
_CROP, _PAINT = np.eye(8)[:3], np.eye(8)[4:7]
_MEAN_PRODUCTS = np.array([_CROP.T @ _CROP, _PAINT.T @ _PAINT, _CROP.T @ _PAINT]).reshape(3, -1).T / 3
"""Takes the channels' moments to the crop's variance, the drawing's, and their covariance."""


def print_match(colours: Array, weights: Array) -> tuple[Array, Array]:
    """Return each pair's contrast of print, from 0 to 1, and its correlation with the crop, over (n, cells) weights.

    `colours` is (n, 8, cells) float32: each cell's mean of a pair's first eight channels.
    """
    shares = (weights / (weights.sum(1, keepdims=True) + 1e-6))[:, None]
    centred = colours - colours @ shares.transpose(0, 2, 1)
    moments = centred * shares @ centred.transpose(0, 2, 1)
    return from_moments(*moments.reshape(len(moments), -1).dot(_MEAN_PRODUCTS).T)


def from_moments(seen: Array, drawn: Array, both: Array) -> tuple[Array, Array]:
    """Return the contrast and the correlation, given the crop's variance, the drawing's, and their covariance."""
    return np.minimum(np.sqrt(drawn) / _STRONG_PRINT, 1), both / np.sqrt((seen + 4) * (drawn + 4))
