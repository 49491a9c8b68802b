"""Rigid transforms as 4 x 4 matrices, named by their frames: `a_from_b` takes points in `b` to points in `a`."""

from typing import Any

import numpy as np

from posert.arrays import Array
from posert.errors import InputError


def checked_transform(given: Any, name: str) -> Array:
    """Return a float64 copy with an exact rotation, or say why it is no rigid transform."""
    try:
        matrix = np.array(given, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a 4 x 4 matrix of numbers: {error}.") from error
    if matrix.shape != (4, 4) or not np.abs(matrix).max() < 1e9:
        raise InputError(f"{name} must be a 4 x 4 matrix of finite numbers; got {given!r}.")
    if np.abs(matrix[3] - [0, 0, 0, 1]).max() > 1e-6:
        raise InputError(f"The last row of {name} is {matrix[3].tolist()}, not 0 0 0 1. Is it transposed?")
    left, stretches, right = np.linalg.svd(matrix[:3, :3])
    if np.abs(stretches - 1).max() > 0.02 or np.linalg.det(matrix[:3, :3]) < 0:
        raise InputError(f"The upper left 3 x 3 of {name} scales, shears or mirrors; it must be a rotation.")
    matrix[:3, :3] = left.dot(right)
    return matrix


def inverse(a_from_b: Array) -> Array:
    """Return `b_from_a`."""
    b_from_a = np.eye(4)
    b_from_a[:3, :3], b_from_a[:3, 3] = a_from_b[:3, :3].T, -a_from_b[:3, 3].dot(a_from_b[:3, :3])
    return b_from_a


def turned_covariance(turn: Array, covariance: Array) -> Array:
    """Return the (6, 6) covariance of a shift and a turn, in the axes that a (3, 3) rotation leads to."""
    both = np.zeros((6, 6))
    both[:3, :3] = both[3:, 3:] = turn
    turned: Array = both.dot(covariance).dot(both.T)
    return turned
