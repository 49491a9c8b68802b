"""Turning a mesh into surfels, with no ray caster."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from posert.arrays import Array
from posert.geometry import rotations
from posert.render.shape import MAX_SURFELS, Shape

if TYPE_CHECKING:
    from posert.render.mesh import Mesh

_SURFELS = 20_000
_SAMPLES = 100_000
_CUBES_PER_AREA = 1.4  # a slanted surface crosses more cubes of a grid than its area alone suggests
_FINEST = 1 / 100  # of the radius: half a pixel of a drawing
_VIEWPOINTS = 48
_ASKEW = np.array([0.53, 0.61, 0.59])


def shape_of(mesh: Mesh) -> Shape:
    """Sample a mesh densely, and keep one mean surfel for each cube of a grid that can be seen from outside."""
    area_m2, samples = float(np.linalg.norm(mesh.area_vectors, axis=1).sum()), _SAMPLES
    while True:
        spacing_m = max(np.sqrt(_CUBES_PER_AREA * area_m2 / _SURFELS), _FINEST * mesh.radius_m)
        points, normals, colours = _merged(*mesh.sample(samples, np.random.default_rng(0)), spacing_m)
        rows, sides = _outside(points - mesh.centre_m, normals, spacing_m)
        share = len(rows) / len(points)
        if share > 0.5 or samples > _SAMPLES:
            break
        area_m2, samples = (
            area_m2 * max(share, 0.05),
            round(_SAMPLES / max(share, 0.05)),
        )  # an assembly is mostly inside
    kept = slice(None, None, len(rows) // MAX_SURFELS + 1)
    rows, sides = rows[kept], sides[kept]
    return Shape(
        mesh.hull_m.astype(float),
        points[rows].astype(np.float32),
        np.rint(normals[rows] * sides[:, None] * 127).astype(np.int8),
        float(spacing_m),
        None if mesh.colours_bgr is None else np.rint(colours[rows].clip(0, 1) * 255).astype(np.uint8),
    )


def _merged(points: Array, normals: Array, colours: Array, spacing_m: float) -> tuple[Array, Array, Array]:
    """Average the samples in each cube. The two faces of a thin wall stay apart."""
    cubes = ((points - points.min(0)) / spacing_m).astype(np.int64) @ [1 << 41, 1 << 21, 2] + (normals @ _ASKEW > 0)
    _, members, counts = np.unique(cubes, return_inverse=True, return_counts=True)
    points, normals, colours = (
        np.column_stack([np.bincount(members, column) / counts for column in values.T])
        for values in (points, normals, colours)
    )
    return points, rotations.normalise(normals + 1e-9), colours


def _outside(points: Array, normals: Array, spacing_m: float) -> tuple[Array, Array]:
    """Return the surfels that some view shows, and 1 or -1 for the side of each that it shows.

    Meshes wind their faces either way, so their own normals cannot say which side is out.
    """
    index = np.arange(_VIEWPOINTS)
    elevation_deg = np.degrees(np.arcsin(1 - (2 * index + 1) / _VIEWPOINTS))
    views = rotations.to_matrix(rotations.from_angles(np.stack([index * 137.508, elevation_deg, index * 0], 1)))
    scaled, normals = (points.T / (1.6 * spacing_m)).astype(np.float32), normals.T.astype(np.float32)
    reach = int(np.linalg.norm(scaled, axis=0).max()) + 1
    votes = np.zeros((2, len(points)), np.int16)
    for view in views.astype(np.float32):
        (x, y, z), (across, down, facing) = view @ scaled + reach, view @ normals
        column, row, is_steep = np.floor(x), np.floor(y), np.abs(facing) < 0.4
        # Each surfel's plane is followed to its pixel's middle, so that even a thin wall's two faces come apart.
        rise = (across * (x - column - 0.5) + down * (y - row - 0.5)) / np.where(is_steep, 1, facing)
        z += np.where(is_steep, 1, rise)
        pixels, nearest = (row * (2 * reach) + column).astype(np.intp), np.full(4 * reach**2, np.inf, np.float32)
        np.minimum.at(nearest, pixels, z)
        votes += (z < nearest[pixels] + 0.5) & ~is_steep & np.stack([facing < 0, facing > 0])
    sides, rows = np.nonzero(votes > 0.15 * votes[::-1])
    order = np.argsort(rows, kind="stable")
    return rows[order], 1 - 2 * sides[order]
