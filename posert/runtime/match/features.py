"""What is compared in a window: the directions of edges, how busy and how bright each place is, and its colour."""

from typing import NamedTuple

import cv2
import numpy as np

from posert.arrays import Array
from posert.runtime.match import polar

_TONES = (np.log(np.arange(256) + 20) / 3).astype(np.float32)
_OPPONENTS = np.array([[0.33, 0.33, 0.33], [0, -2, 2], [-2, 1, 1]], np.float32)
_FAINT, _PLAIN = 0.02, 0.12  # the steps in tone at which an edge has half its direction, and half its strength
_BORDERS = (cv2.BORDER_REPLICATE, cv2.BORDER_REPLICATE, cv2.BORDER_CONSTANT)
_TURNS = [(np.cos(times * polar.ANGLES).astype("f4"), np.sin(times * polar.ANGLES).astype("f4")) for times in (2, 4)]


class Features(NamedTuple):
    """Float32 images of one size, blurred so that a window may be a little off."""

    directions: Array
    """(h, w, 4) the cosine and sine of twice each edge's angle, and of four times, which tells a corner from none."""
    strength: Array
    """From 0 where the picture is plain to 1 on an edge."""
    brightness: Array
    likelihood: Array
    """That a pixel is the object's, by its colour."""

    def spectra(self, windows: Array) -> Array:
        """Sample (n, 3) windows. Each direction is measured from its own spoke, so that a roll leaves it alone."""
        directions = _turned(polar.sample(self.directions, windows, cv2.BORDER_CONSTANT), 1)
        return polar.spectra(
            np.array(
                directions
                + [polar.sample(image, windows, border)[0] for image, border in zip(self[1:], _BORDERS, strict=True)]
            )
        )


def round_kernels(weights: Array, cell_px: int) -> Array:
    """Return a kernel for each of the features' channels, for the weights of a filter's harmonic 0."""
    rings = np.split(weights, 2)[0].reshape(-1, len(polar.RINGS), 1) * np.full(polar.SPOKES, 1 / polar.SPOKES, "f4")
    return polar.spread(np.array([*_turned(rings[:4], -1), *rings[4:]]), polar.RADIUS_PX / cell_px)


def _turned(directions: Array, sign: int) -> list[Array]:
    channels = []
    for (cosine, sine), (along, across) in zip((directions[:2], directions[2:]), _TURNS, strict=True):
        channels += [cosine * along + sine * (sign * across), sine * along - cosine * (sign * across)]
    return channels


def tones(image_bgr: Array) -> Array:
    """Return brightness and two hues, as logarithms, so that a difference does not depend on the light."""
    return cv2.transform(cv2.LUT(image_bgr, _TONES), _OPPONENTS)


def features_of(*images: Array) -> Features:
    """Find the edges of all channels together. The first is brightness, and the likelihood is left at 0."""
    channels = [channel for image in images for channel in cv2.split(image)]
    xx, yy, xy = np.zeros((3, *channels[0].shape), np.float32)
    for channel in channels:
        x, y = (cv2.Sobel(channel, -1, order, 1 - order, scale=1 / 4) for order in (1, 0))
        for first, second, total in ((x, x, xx), (y, y, yy), (x, y, xy)):
            cv2.accumulateProduct(first, second, total)
    energy = xx + yy + 1e-9
    cosine, sine, gain = (xx - yy) / energy, 2 * xy / energy, energy / (energy + _FAINT**2)
    directions = [part * gain for part in (cosine, sine, cosine * cosine - sine * sine, 2 * cosine * sine)]
    strength = energy / (energy + _PLAIN**2)
    return Features(pooled(cv2.merge(directions)), pooled(strength), pooled(channels[0]), np.zeros_like(xx))


def pooled(image: Array) -> Array:
    """Blur an image by about the distance between rings."""
    return cv2.GaussianBlur(image, (5, 5), 1.2)
