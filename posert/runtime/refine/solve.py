"""From the cells' offsets to a change of pose.

A change has six numbers, in the virtual camera that faces the object: a rotation vector about the object's middle,
the middle's shift in x and y in pixels, and the share by which its distance grows.
"""

from collections.abc import Mapping
from typing import NamedTuple

import cv2
import numpy as np

from posert.arrays import Array

PRIOR_DEVIATION = np.array([0.5, 0.5, 0.5, 20, 20, 0.3])
"""How far a start may be from the truth. This damps whatever the picture leaves open."""

PRIOR = np.diag(1 / PRIOR_DEVIATION**2)
TAILS = 4.0


class Step(NamedTuple):
    """One row per drawing."""

    change: Array
    """(n, 6)"""
    covariance: Array
    """(n, 6, 6)"""
    misfit: Array
    """(n,) the cells' mean squared error after the change, in their own deviations."""


def jacobians(cells: Array, focal_px: Array) -> Array:
    """Return (n, 6, 2, cells) float32: how far each number of a change moves each cell, in x and y."""
    u, v, depth = cells[:, 0], cells[:, 1], cells[:, 2]
    inverse_focal = (1 / focal_px[:, None]).astype(np.float32)
    nearness = 1 / (1 + depth * inverse_focal)
    lever, bent_u, bent_v = depth * nearness, u * inverse_focal, v * inverse_focal
    rows = np.zeros((len(cells), 6, 2, cells.shape[2]), np.float32)
    rows[:, 0, 0], rows[:, 0, 1] = -bent_u * v, -lever - bent_v * v
    rows[:, 1, 0], rows[:, 1, 1] = lever + bent_u * u, bent_u * v
    rows[:, 2, 0], rows[:, 2, 1] = -v, u
    rows[:, 3, 0] = rows[:, 4, 1] = nearness
    rows[:, 5] = cells[:, :2] * -nearness[:, None]
    return rows


def solve_cells(cells: Array, focal_px: Array, outputs: Mapping[str, Array], weights: Array) -> Step:
    """Take one damped Gauss-Newton step on the cells' offsets, reweighted once against outliers."""
    count = len(cells)
    system = np.concatenate([jacobians(cells, focal_px), outputs["offsets"][:, None]], 1)
    root = (outputs["root"] * weights[:, None]).reshape(count, 1, 2, 2, -1)
    system = root[:, :, :, 0] * system[:, :, :1] + root[:, :, :, 1] * system[:, :, 1:]  # (n, 7, 2, cells) whitened
    flat, share = system.reshape(count, 7, -1), independent_share(outputs["fit"][:, 2:, None])
    change, _ = damped(flat[:, :6] @ flat.transpose(0, 2, 1) * share)
    errors = np.square(flat[:, 6:] - change[:, None].astype(np.float32) @ flat[:, :6]).reshape(count, 2, -1)
    misfit = errors[:, 0] + errors[:, 1]
    trust = (TAILS + 2) / (TAILS + 2 + misfit)
    normal = (system[:, :6] * trust[:, None, None]).reshape(count, 6, -1) @ flat.transpose(0, 2, 1) * share
    return Step(*damped(normal), misfit.sum(1) / (weights.sum(1) + 1))


def damped(normal: Array) -> tuple[Array, Array]:
    """Solve (n, 6, 7) normal equations with the prior. Returns the changes, and their covariances."""
    covariance = np.array([inverse(information) for information in normal[..., :6] + PRIOR])
    return (covariance @ normal[..., 6:])[..., 0], covariance


def inverse(matrix: Array) -> Array:
    """Invert an information matrix, for a third of numpy's cost. A covariance may be so small as to seem singular."""
    return cv2.invert(matrix)[1]


def independent_share(output: Array) -> Array:
    """Read the network's word on how much of the cells' information counts, given that neighbours err together."""
    share: Array = np.exp(np.minimum(np.maximum(output, -6), 3) - 2)
    return share
