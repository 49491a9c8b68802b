"""Rotations finer than the codebook's spacing."""

from collections.abc import Sequence

import numpy as np

from posert.arrays import Array, inner
from posert.geometry import rotations
from posert.geometry.symmetry import Symmetry, stack_groups

_SAME_MODE = np.cos(np.radians(30) / 2)
_SHARPNESS = 40.0


def blend_neighbours(neighbours_xyzw: Array, weights: Array) -> tuple[Array, Array]:
    """Average (n, k, 4) neighbours that lie near the first. Those of another mode are left out.

    Returns the (n, 4) mean, and the share of the weight that went into it.
    """
    cosines = (neighbours_xyzw @ neighbours_xyzw[:, 0, :, None])[..., 0]
    kept = weights * (np.abs(cosines) > _SAME_MODE)
    mean = (np.copysign(kept, cosines)[:, None] @ neighbours_xyzw)[:, 0]
    return rotations.normalise(mean), np.add.reduce(kept, 1) / np.add.reduce(weights, 1)


def neighbour_weights(cosines: Array) -> Array:
    """Weigh (n, k) neighbours by how nearly they match the best."""
    weights: Array = np.exp((np.maximum(cosines, -1) - cosines[:, :1]) * _SHARPNESS)
    return weights


def blend_regression(q_xyzw: Array, outer: Array, trust: Array) -> tuple[Array, Array]:
    """Move rotations towards the network's (n, 4, 4) estimate of `q qT`, by (n, 1) `trust` from 0 to 1.

    Multiplying by that matrix leads to its nearest mode, even where the network hedged between two.
    Returns the result, and how strongly the network agrees with it, from 0 to 1.
    """
    stepped = (outer @ outer @ q_xyzw[..., None])[..., 0]
    agreement = inner(stepped, q_xyzw)
    length = np.sqrt(inner(stepped, stepped)) + 1e-9
    trust = trust * (agreement > _SAME_MODE * length)
    return rotations.normalise(q_xyzw + (stepped / length - q_xyzw) * trust), agreement[:, 0]


class Equivalents:
    """Chooses among the rotations that each object's symmetry makes alike."""

    def __init__(self, symmetries: Sequence[Symmetry]) -> None:
        self._is_symmetric = np.array([len(symmetry.sampled_xyzw) > 1 for symmetry in symmetries])
        self._turns = rotations.multiply(np.eye(4)[:, None], stack_groups(symmetries)[:, None]).reshape(
            len(symmetries), 4, -1
        )
        """(objects, 4, s x 4) takes a quaternion to all its equivalents."""

    def align(self, neighbours_xyzw: Array, objects: Array, outer: Array | None = None) -> Array:
        """Replace (n, k, 4) neighbours by their equivalents nearest the first, and that by the one nearest `outer`."""
        if not np.count_nonzero(self._is_symmetric.take(objects)):
            return neighbours_xyzw
        count, each = neighbours_xyzw.shape[:2]
        options = (neighbours_xyzw @ self._turns.take(objects, 0)).reshape(count, each, -1, 4)
        first = neighbours_xyzw[:, 0]
        if outer is not None:
            first = _chosen(options[:, 0], inner(options[:, 0] @ outer, options[:, 0]))
        cosines = options.reshape(count, -1, 4) @ first[..., None]
        return _chosen(options.reshape(count * each, -1, 4), np.abs(cosines)).reshape(count, each, 4)


def _chosen(options: Array, merits: Array) -> Array:
    """Return the best of each row of (n, s, 4) options, given n x s merits."""
    best: Array = options[np.arange(len(options)), merits.reshape(len(options), -1).argmax(1)]
    return best
