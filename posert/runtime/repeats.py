"""Telling two estimates of one thing from two things."""

from collections.abc import Sequence

import cv2
import numpy as np

from posert.geometry import boxes
from posert.runtime.estimate import Estimate, Fit

_SAME_OBJECT_IOU, _OTHER_OBJECT_IOU = 0.4, 0.75
_SAME_OBJECT_SHARE, _OTHER_OBJECT_SHARE = 0.45, 0.7


def without_repeats(ranked: Sequence[Estimate]) -> list[Estimate]:
    """Drop each estimate that repeats an earlier one that is kept."""
    kept: list[Estimate] = []
    for estimate in ranked:
        if not any(is_repeat(estimate, other) for other in kept):
            kept.append(estimate)
    return kept


def is_repeat(estimate: Estimate, other: Estimate) -> bool:
    """Say whether an estimate rests on pixels that another explains. Twins that touch, or hide each other, do not."""
    a, b, is_same = estimate.box_xyxy, other.box_xyxy, estimate.obj is other.obj
    if (a[:2] > b[2:]).any() or (b[:2] > a[2:]).any():
        return False
    if not (estimate.fit and other.fit):
        return bool(boxes.iou(a[None], b[None])[0, 0] > (_SAME_OBJECT_IOU if is_same else _OTHER_OBJECT_IOU))
    if is_same:
        return max(_explained(estimate.fit, other.fit), _explained(other.fit, estimate.fit)) > _SAME_OBJECT_SHARE
    return _explained(estimate.fit, other.fit) > _OTHER_OBJECT_SHARE


def _explained(fit: Fit, by: Fit) -> float:
    """Return the share of what shows of one object that also shows as part of another."""
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    theirs = cv2.warpPerspective(by.shown, np.linalg.solve(by.cell_rays, fit.cell_rays), fit.shown.shape, flags=flags)
    return float(np.minimum(theirs, fit.shown).sum() / (fit.shown.sum() + 1e-6))
