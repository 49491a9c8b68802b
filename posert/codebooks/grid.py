"""Even grids of rotations."""

import numpy as np

from posert.arrays import Array
from posert.geometry import rotations
from posert.geometry.symmetry import Symmetry

_UPRIGHT_LOWEST_DEG = -12.0


def view_grid(count: int, *, upright: bool = False) -> Array:
    """Return (count, 4) level views, spread on a Fibonacci spiral. `upright` keeps those from above, with +z up."""
    lowest = np.sin(np.radians(_UPRIGHT_LOWEST_DEG)) if upright else -1.0
    index = np.arange(count)
    elevation = np.degrees(np.arcsin(1 - (index + 0.5) / count * (1 - lowest)))
    return rotations.from_angles(np.stack([index * 180 * (3 - np.sqrt(5)), elevation, index * 0], 1))


def roll_grid(views: int, step_deg: float) -> Array:
    """Return (views, rolls) angles in radians, staggered so that neighbouring views fill each other's gaps."""
    count = round(360 / step_deg)
    stagger = (np.arange(views) * np.sqrt(2) % 1)[:, None]
    rolls: Array = (np.arange(count) + stagger) * (2 * np.pi / count)
    return rolls


def rolled(q_xyzw: Array, roll_rad: Array) -> Array:
    """Turn rotations about the optical axis."""
    return rotations.multiply(rotations.from_rotvec(roll_rad[..., None] * [0, 0, 1]), q_xyzw)


def distinct_views(views_xyzw: Array, symmetry: Symmetry, spacing_deg: float) -> Array:
    """Drop the views that a symmetry makes near repeats of earlier ones."""
    directions = rotations.to_matrix(views_xyzw)[:, 2]
    twins = directions @ rotations.to_matrix(symmetry.sampled_xyzw[1:])
    alike = (twins @ directions.T > np.cos(np.radians(spacing_deg / 2))).any(0)
    kept: list[int] = []
    for index in range(len(directions)):
        if not alike[index, kept].any():
            kept.append(index)
    return views_xyzw[kept]
