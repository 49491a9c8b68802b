"""An object's shape as surfels: evenly spaced points with normals and colours. A model stores this, not the mesh."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from posert.arrays import Array

MAX_SURFELS = 65_535
"""A surfel's number shares 32 bits with its depth, and one number stands for the background."""

_MID_GREY = 120.0
_DARKEST = 32  # so that black paint differs from no paint


@dataclass(frozen=True, eq=False)
class Shape:
    """What can be seen of an object from outside, in metres in the object's own frame."""

    hull_m: Array
    """(h, 3) float64, the outermost points."""
    points_m: Array
    """(k, 3) float32"""
    normals: Array
    """(k, 3) int8, pointing out, 127 long. A sheet that shows both its sides has a surfel for each."""
    spacing_m: float
    """About the distance between neighbours."""
    colours_bgr: Array | None = None
    """(k, 3) uint8, or None if the object's colour is not known."""

    @cached_property
    def bounds_m(self) -> Array:
        """(2, 3) the lowest and highest corner."""
        return np.stack([self.hull_m.min(0), self.hull_m.max(0)])

    @cached_property
    def centre_m(self) -> Array:
        """The middle of the bounds. Poses are turned and filtered about it, since the origin can be metres away."""
        centre: Array = self.bounds_m.mean(0)
        return centre

    @cached_property
    def centred_hull_m(self) -> Array:
        """(h, 3) the hull about the middle."""
        centred: Array = self.hull_m - self.centre_m
        return centred

    @cached_property
    def centred_m(self) -> Array:
        """(k, 4) float32 points about the middle, each followed by a 1."""
        return np.column_stack([self.points_m - self.centre_m, np.ones(len(self.points_m))]).astype(np.float32)

    @cached_property
    def radius_m(self) -> float:
        """The distance from the middle to the furthest point."""
        return float(np.linalg.norm(self.centred_m[:, :3], axis=1).max())

    @cached_property
    def planes(self) -> Array:
        """(4, k) float32 tangent planes about the middle: the unit normal, and the offset."""
        normals = self.normals.T / np.float32(127)
        return np.ascontiguousarray(np.vstack([normals, -(normals * self.centred_m.T[:3]).sum(0)]))

    @cached_property
    def texels(self) -> tuple[Array, Array]:
        """Two (k + 1, 4) tables, of uint8 paint and of int8 normals. The last rows are the background's."""
        paint, normals = np.zeros((len(self.normals) + 1, 4), np.uint8), np.zeros((len(self.normals) + 1, 4), np.int8)
        normals[:-1, :3] = self.normals
        if self.colours_bgr is not None:
            exposed = self.colours_bgr * exposure(float(self.colours_bgr.mean()))
            paint[:-1, :3] = np.minimum(_DARKEST + exposed * (1 - _DARKEST / 255), 255)
        paint[:-1, 3] = 255
        return paint, normals


def exposure(brightness: Any) -> Any:
    """Return the gain that takes a mean brightness, from 0 to 255, most of the way to mid grey. Graphs use it too."""
    return (_MID_GREY / (brightness + 10)) ** 0.75
