"""The array type, and the few sums that many modules share. Shapes are stated where arrays are passed.

A frame's arrays are tiny, so numpy's cost per call is all that counts. `a.dot(b)` costs under half of `a @ b`,
and `take` a quarter of indexing by an array, so the per-frame path uses those.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Network = Callable[..., Mapping[str, Array]]
"""Takes a graph's inputs, in order, to its outputs by name."""


def inner(a: Array, b: Array) -> Array:
    """Return the (..., 1) inner products of (..., k) vectors."""
    products: Array = (a[..., None, :] @ b[..., None])[..., 0]
    return products


def sigmoid(log_odds: Array) -> Array:
    """Return chances, with no overflow."""
    chances: Array = 0.5 + 0.5 * np.tanh(0.5 * log_odds)
    return chances


def logit(chances: Array, margin: float) -> Array:
    """Return log odds, keeping the chances `margin` away from 0 and 1."""
    log_odds: Array = np.log((chances + margin) / (1 + margin - chances))
    return log_odds
