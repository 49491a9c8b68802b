"""Boxes as (n, 4) pixel edges, `xmin ymin xmax ymax`."""

import numpy as np

from posert.arrays import Array

TO_CENTRE = np.array([[0.5, 0], [0, 0.5], [0.5, 0], [0, 0.5]])
TO_SIZE = np.array([[-1.0, 0], [0, -1], [1, 0], [0, 1]])


def iou(a_xyxy: Array, b_xyxy: Array) -> Array:
    """Return the (len(a), len(b)) intersections over union."""
    a, b = a_xyxy[:, None], b_xyxy[None]
    shared = _shared(a, b)
    overlap: Array = shared / (_area(a) + _area(b) - shared + 1e-12)
    return overlap


def _shared(a: Array, b: Array) -> Array:
    sides = np.maximum(np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2]), 0)
    area: Array = sides[..., 0] * sides[..., 1]
    return area


def _area(boxes_xyxy: Array) -> Array:
    area: Array = (boxes_xyxy[..., 2] - boxes_xyxy[..., 0]) * (boxes_xyxy[..., 3] - boxes_xyxy[..., 1])
    return area


def shorter_side(boxes_xyxy: Array) -> Array:
    """Return (n,) lengths, which are negative for an inverted box."""
    size = boxes_xyxy[:, 2:] - boxes_xyxy[:, :2]
    side: Array = np.minimum(size[:, 0], size[:, 1])
    return side


def around(points: Array) -> Array:
    """(..., k, 2) points to the (..., 4) boxes that hold them."""
    return np.concatenate([points.min(-2), points.max(-2)], -1)


def covered(a_xyxy: Array, b_xyxy: Array) -> Array:
    """Return the (len(a), len(b)) intersections over the smaller box's area."""
    a, b = a_xyxy[:, None], b_xyxy[None]
    share: Array = _shared(a, b) / (np.minimum(_area(a), _area(b)) + 1e-12)
    return share


def suppress(boxes_xyxy: Array, scores: Array, classes: Array, overlap: float = 0.4) -> Array:
    """Mark the boxes that no better box, itself kept, repeats.

    Different objects may hide one another, so they must overlap far more to count as one.
    """
    repeats = iou(boxes_xyxy, boxes_xyxy) > np.where(classes[:, None] == classes, overlap, 0.75)
    return keep_best(repeats, scores)


def keep_best(repeats: Array, scores: Array) -> Array:
    """Mark, best first, whatever repeats nothing that is already marked. `repeats` is (n, n)."""
    kept = np.zeros(len(scores), bool)
    for row in np.argsort(-scores, kind="stable").tolist():
        kept[row] = not repeats[row].dot(kept)
    return kept


def match(affinity: Array, at_least: float) -> dict[int, int]:
    """Pair rows with columns greedily, highest affinity first, each at most once."""
    rows, columns = np.nonzero(affinity >= at_least)
    order = np.argsort(-affinity[rows, columns], kind="stable")
    pairs: dict[int, int] = {}
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if row not in pairs and column not in pairs.values():
            pairs[row] = column
    return pairs
