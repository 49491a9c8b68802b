"""A frame at many scales, with a window at every third pixel of each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from posert.arrays import Array
from posert.runtime.match import colours, polar
from posert.runtime.match.features import Features, features_of, pooled, round_kernels, tones

_SMALLEST, _LARGEST, _GROWTH = 1 / 26, 0.6, 1.19  # windows' radii, over the side of a square as large as the frame
_CELL_PX = 3


class Level(NamedTuple):
    """The frame at the scale where windows of one size have the templates' radius."""

    picture_bgr: Array
    features: Features
    scale_xy: Array
    """The frame's pixels to one of its own."""

    def coloured(self, cube: Array) -> Level:
        """Return the level with an object's likelihoods."""
        likelihood = pooled(colours.look_up(self.picture_bgr, cube))
        return self._replace(features=self.features._replace(likelihood=likelihood))

    def cells(self, image: Array) -> Array:
        """Shrink an image of this level to one pixel for each window."""
        return cv2.resize(image, None, fx=1 / _CELL_PX, fy=1 / _CELL_PX, interpolation=cv2.INTER_AREA)


def levels_of(frame_bgr: Array) -> Iterator[Level]:
    """Yield the levels, finest first. Their sizes follow the frame's shape, so a larger frame costs no more."""
    size = np.array(frame_bgr.shape[1::-1])
    radii_px = np.sqrt(size.prod()) * np.exp(np.arange(np.log(_SMALLEST), np.log(_LARGEST), np.log(_GROWTH)))
    pictures = [frame_bgr] * 4
    for radius_px in radii_px:
        cells = np.maximum(np.rint(size * polar.RADIUS_PX / radius_px / _CELL_PX).astype(int), 1)
        pictures.append(cv2.resize(pictures[-4], (cells * _CELL_PX).tolist(), interpolation=cv2.INTER_AREA))
        yield Level(pictures[-1], features_of(tones(pictures[-1])), size / (cells * _CELL_PX))


def all_windows(levels: Sequence[Level]) -> Array:
    """Return (n, 4) float32 rows of level, x, y and radius: level by level, and row by row."""
    grids = [
        np.mgrid[index : index + 1, 1 : len(level.picture_bgr) : _CELL_PX, 1 : level.picture_bgr.shape[1] : _CELL_PX]
        for index, level in enumerate(levels)
    ]
    index, y, x = np.hstack([grid.reshape(3, -1) for grid in grids])
    return np.column_stack([index, x, y, np.full(len(x), polar.RADIUS_PX)]).astype(np.float32)


def round_scores(levels: Sequence[Level], weights: Array) -> Array:
    """Score `all_windows` with the weights of harmonic 0: a filter that is the same at every roll."""
    kernels, scores = round_kernels(weights, _CELL_PX), []
    for level in levels:
        channels = [channel for image in level.features for channel in cv2.split(level.cells(image))]
        parts = (
            cv2.filter2D(channel, -1, kernel, borderType=cv2.BORDER_REPLICATE)
            for channel, kernel in zip(channels, kernels, strict=True)
        )
        scores.append(np.ravel(sum(parts)))
    return np.concatenate(scores)


def spectra(levels: Sequence[Level], windows: Array) -> Array:
    """Sample windows that are in the order of their levels."""
    groups = np.split(windows, np.flatnonzero(np.diff(windows[:, 0])) + 1)
    return np.concatenate([levels[int(group[0, 0])].features.spectra(group[:, 1:]) for group in groups], 1)


def circles(levels: Sequence[Level], windows: Array) -> Array:
    """Return the (n, 4) boxes of windows in the frame."""
    scales = np.tile([level.scale_xy for level in levels], 2)[windows[:, 0].astype(int)]
    boxes: Array = (np.tile(windows[:, 1:3] + 0.5, 2) + windows[:, 3:] * [-1, -1, 1, 1]) * scales
    return boxes
