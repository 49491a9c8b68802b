"""The few points of an object that give its outline."""

import numpy as np

from posert.arrays import Array
from posert.geometry.rotations import normalise


def outermost(points: Array) -> Array:
    """Return (k, 3) of the points, enough to give their outline from any side."""
    low, high = points.min(0), points.max(0)
    directions = normalise(np.random.default_rng(0).normal(size=(600, 3)) / (high - low + 1e-6))
    centred = (points - (low + high) / 2).astype(np.float32)
    extremes = [(chunk @ centred.T).argmax(1) for chunk in np.split(directions.astype(np.float32), 30)]
    hull: Array = points[np.unique(extremes)]
    return hull
