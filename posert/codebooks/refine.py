"""Rotations finer than the codebook's spacing."""

import numpy as np

from posert.arrays import Array
from posert.geometry import rotations

_SAME_MODE = np.cos(np.radians(30) / 2)
_SHARPNESS = 40.0


def blend_neighbours(neighbours_xyzw: Array, weights: Array) -> tuple[Array, Array]:
    """Average (n, k, 4) neighbours that lie near the first. Those of another mode are left out.

    Returns the (n, 4) mean, and the share of the weight that went into it.
    """
    cosines = (neighbours_xyzw @ neighbours_xyzw[:, 0, :, None])[..., 0]
    kept = weights * (np.abs(cosines) > _SAME_MODE)
    mean = (np.copysign(kept, cosines)[:, None] @ neighbours_xyzw)[:, 0]
    return rotations.normalise(mean), kept.sum(1) / weights.sum(1)


def neighbour_weights(cosines: Array) -> Array:
    """Weigh (n, k) neighbours by how nearly they match the best."""
    weights: Array = np.exp((np.maximum(cosines, -1) - cosines[:, :1]) * _SHARPNESS)
    return weights


def blend_regression(q_xyzw: Array, outer: Array, trust: Array) -> tuple[Array, Array]:
    """Move rotations towards the network's (n, 4, 4) estimate of `q qT`, by (n, 1) `trust` from 0 to 1.

    Multiplying by that matrix leads to its nearest mode, even where the network hedged between two.
    Returns the result, and how strongly the network agrees with it, from 0 to 1.
    """
    stepped = (outer @ (outer @ q_xyzw[..., None]))[..., 0]
    agreement = (stepped * q_xyzw).sum(1, keepdims=True)
    length = np.sqrt((stepped * stepped).sum(1, keepdims=True)) + 1e-9
    trust = trust * (agreement > _SAME_MODE * length)
    return rotations.normalise(q_xyzw * (1 - trust) + stepped * (trust / length)), agreement[:, 0]


def align(neighbours_xyzw: Array, groups_xyzw: Array, outer: Array | None = None) -> Array:
    """Replace (n, k, 4) neighbours by their equivalents nearest the first, and that by the one nearest `outer`."""
    rows, first = np.arange(len(groups_xyzw)), neighbours_xyzw[:, 0]
    if outer is not None:
        options = rotations.multiply(neighbours_xyzw[:, :1], groups_xyzw)
        first = options[rows, ((options @ outer) * options).sum(2).argmax(1)]
    # <n g, first> = <n, first g^-1>
    undone = rotations.multiply(first[:, None], rotations.invert(groups_xyzw))
    best = np.abs(neighbours_xyzw @ undone.transpose(0, 2, 1)).argmax(2)
    return rotations.multiply(neighbours_xyzw, groups_xyzw[rows[:, None], best])
