"""Bringing the objects of format 1 up to date."""

import numpy as np

from posert.arrays import Array
from posert.geometry.rotations import normalise
from posert.render.shape import Shape

_PER_POINT = 15
_DISC_RADIUS = 0.85  # of the side of the square that each point stands for
_NEIGHBOUR = 6


def shape_from_surface(hull_m: Array, surface: Array) -> Shape:
    """Make a shape with no colour from (k, 6) sparse points and normals, by spreading each into a disc of surfels."""
    middle = hull_m.mean(0)
    points, normals = (surface[:, :3] - middle).astype(np.float32), normalise(surface[:, 3:] + np.float32(1e-9))
    distances = np.sort(np.linalg.norm(points[::20, None] - points, axis=2), 1)[:, min(_NEIGHBOUR, len(points) - 1)]
    side_m = float(np.median(distances)) * np.sqrt(np.pi / _NEIGHBOUR)
    across = normalise(np.cross(normals, np.eye(3)[np.abs(normals).argmin(1)]))
    index = np.arange(_PER_POINT)
    spiral = np.sqrt(index / (_PER_POINT - 1)) * np.exp(2.39996j * index) * (_DISC_RADIUS * side_m)
    discs = spiral.real[:, None] * across[:, None] + spiral.imag[:, None] * np.cross(normals, across)[:, None]
    spread = (points[:, None] + discs).reshape(-1, 3).astype(np.float32)
    # Discs overhang sharp edges. The hull cuts them back, in the directions that the surface faces.
    directions = np.vstack([normals[::12], np.eye(3), -np.eye(3)]).astype(np.float32)
    limits = ((hull_m - middle) @ directions.T).max(0).astype(np.float32) + np.float32(0.05 * side_m)
    kept = (directions @ spread.T <= limits[:, None]).all(0)
    kept[::_PER_POINT] = True
    return Shape(
        hull_m,
        (spread[kept] + middle).astype(np.float32),
        np.rint(normals * 127).astype(np.int8).repeat(_PER_POINT, 0)[kept],
        float(side_m * np.sqrt(1.4 / _PER_POINT)),
    )
