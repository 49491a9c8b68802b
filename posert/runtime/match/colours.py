"""Which pixels could be an object's, by colour alone."""

import cv2
import numpy as np

from posert.arrays import Array

_BINS, _RANGES = 32, [0, 256] * 3
_LIGHTS = 48


def palette(colours_bgr: Array) -> Array:
    """Return the share of an object's pixels in each cell of the colour cube, over many lights and cameras."""
    rng = np.random.default_rng(0)
    colours = colours_bgr[:: len(colours_bgr) // 1500 + 1].astype(np.float32)
    grey = colours.mean(1, keepdims=True)
    shape = (_LIGHTS, len(colours))
    seen = grey + (colours - grey) * np.exp(rng.normal(-0.05, 0.2, (*shape, 1)))
    seen *= np.exp(rng.normal(-0.15, 0.4, (*shape, 1)) + rng.normal(0, 0.06, (*shape, 3)))
    seen += rng.exponential(6, (*shape, 1)) + rng.normal(0, 3, (*shape, 3))
    return histogram(seen.clip(0, 255).astype(np.uint8))


def histogram(image_bgr: Array) -> Array:
    """Return the share of an image's pixels in each cell of the colour cube, a little smoothed."""
    counts = np.pad(cv2.calcHist([image_bgr], [0, 1, 2], None, [_BINS] * 3, _RANGES), 1)
    for _ in range(3):
        counts = (counts[:-2] + 2 * counts[1:-1] + counts[2:]).transpose(1, 2, 0)
    return np.ascontiguousarray(counts / counts.sum())


def likelihoods(ours: Array, around: Array) -> Array:
    """Return a colour cube from 0 to 1, which is high where a colour is common in `ours` and rare `around`."""
    cube: Array = ours / (ours + 2 * around + np.float32(1e-6))
    return cube


def look_up(image_bgr: Array, cube: Array) -> Array:
    """Return (h, w) float32: each pixel's value in a colour cube."""
    table = cv2.Mat(cube, wrap_channels=False)  # type: ignore[no-untyped-call]
    return cv2.calcBackProject([image_bgr], [0, 1, 2], table, _RANGES, 255) * np.float32(1 / 255)
