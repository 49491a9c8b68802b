"""Twins packed side by side. A detector blurs thin ones together, but one good pose says where the next would lie."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from posert.geometry import boxes
from posert.runtime.estimate import Estimate
from posert.runtime.observation import Observation
from posert.runtime.predict.placement import outline_box
from posert.runtime.repeats import is_repeat

_GOOD_SCORE = 0.7
_NEAR_SHARE = 0.15  # of a box's size
_END_ON = 0.8  # the cosine past which a row runs away from the camera, and its first hides the rest


def has_twin_beside(found: Estimate, others: Sequence[Estimate]) -> bool:
    """Say whether a good fit touches another sight of the same object, other than its own."""
    twins_xyxy = np.array([each.box_xyxy for each in others if each.obj is found.obj]).reshape(-1, 4)
    margin = _NEAR_SHARE * found.box_xyxy.dot(boxes.TO_SIZE)
    touches = boxes.iou((found.box_xyxy + np.concatenate([-margin, margin]))[None], twins_xyxy) > 0
    return found.score > _GOOD_SCORE and bool((touches & (boxes.iou(found.box_xyxy[None], twins_xyxy) < 0.7)).any())


def neighbours(found: Sequence[Estimate], taken: Sequence[Estimate], observation: Observation) -> list[Estimate]:
    """Return a start against each face of each one's bounds, where that place is free."""
    starts: list[Estimate] = []
    for each in found:
        assert each.obj.shape is not None and each.centre_m is not None
        size_m = np.ptp(each.obj.shape.bounds_m, axis=0)
        is_across = np.abs(each.centre_m.dot(each.rotation)) < _END_ON * np.linalg.norm(each.centre_m)
        steps_m = (each.rotation * size_m).T[is_across]
        for centre_m in each.centre_m + np.vstack([steps_m, -steps_m]):
            twins_m = [
                other.centre_m for other in (*taken, *starts) if other.obj is each.obj and other.score > _GOOD_SCORE
            ]
            if np.linalg.norm(np.array(twins_m) - centre_m, axis=1).min() > size_m.min() / 2:
                starts.append(replace(each, centre_m=centre_m, presence=0.0))
                starts[-1].box_xyxy = outline_box(starts[-1], observation)
    return starts


def is_packed_with(fit: Estimate, taken: Sequence[Estimate]) -> bool:
    """Say whether a neighbour's fit is good, and either new or better than what stood there."""
    return fit.score > _GOOD_SCORE and all(each.score < fit.score for each in taken if is_repeat(fit, each))
