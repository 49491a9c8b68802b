"""Telling two estimates of one thing from two things."""

from collections.abc import Sequence

import numpy as np

from posert.geometry import boxes
from posert.runtime.estimate import Estimate

_SAME_IOU, _SAME_IOU_WITHOUT_FIT = 0.75, 0.4
_INSIDE, _PLAIN_TO_SEE = 0.8, 0.7
_DISTANCE_ERROR = 1.2


def without_repeats(ranked: Sequence[Estimate]) -> list[Estimate]:
    """Drop each estimate that repeats an earlier one that is kept."""
    kept: list[Estimate] = []
    for estimate in ranked:
        if not any(is_repeat(estimate, other) for other in kept):
            kept.append(estimate)
    return kept


def is_repeat(a: Estimate, b: Estimate) -> bool:
    """Say whether two estimates cannot both be true. Twins that touch can."""
    if (a.box_xyxy[:2] > b.box_xyxy[2:]).any() or (b.box_xyxy[:2] > a.box_xyxy[2:]).any():
        return False
    first, second = a.box_xyxy[None], b.box_xyxy[None]
    if not (a.fit and b.fit):
        return bool(boxes.iou(first, second)[0, 0] > (_SAME_IOU_WITHOUT_FIT if a.obj is b.obj else _SAME_IOU))
    if min(a.fit.visible, b.fit.visible) > _PLAIN_TO_SEE:  # then neither hides the other
        overlap = boxes.covered(first, second) if a.obj is b.obj else boxes.iou(first, second)
        if overlap[0, 0] > (_INSIDE if a.obj is b.obj else _SAME_IOU):
            return True
    return a.obj is b.obj and (_holds_middle(a, b) or _holds_middle(b, a))


def _holds_middle(a: Estimate, b: Estimate) -> bool:
    """Say whether b's middle is well inside a's bounds, allowing for the error of distances."""
    assert a.obj.shape is not None and a.centre_m is not None and b.centre_m is not None
    scale = min(max(a.centre_m[2] / b.centre_m[2], 1 / _DISTANCE_ERROR), _DISTANCE_ERROR)
    offset_m = (b.centre_m * scale - a.centre_m).dot(a.rotation)
    return bool((np.abs(offset_m) < 0.35 * np.ptp(a.obj.shape.bounds_m, axis=0) + 0.05 * a.obj.shape.radius_m).all())
