"""Checking a detector's candidates with the pose network."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from posert.arrays import Array, logit
from posert.geometry.boxes import TO_CENTRE, shorter_side, suppress
from posert.geometry.crop import Views
from posert.model.model import Model
from posert.runtime.detect.detector import Candidates
from posert.runtime.predict.predictions import Predictions

_RETRIES, _WIDER = 2, 1.3
_HOPELESS, _SURE = -10.0, 6.0  # between these, in evidence above what is needed, a candidate is tried again
_PROMISING = -4.0  # a loose box hides some of the evidence
_WIDEN = np.eye(4) * _WIDER + np.tile(TO_CENTRE, 2) * (1 - _WIDER)

Look = Callable[[Array, Array | None, int], tuple[Views, Predictions]]
"""Takes boxes in one frame, their objects if known, and the number of looks."""


class Verified(NamedTuple):
    """One row per candidate that reached the last look."""

    views: Views
    predictions: Predictions
    boxes_xyxy: Array
    evidence: Array
    is_real: Array
    """Whether both networks together believe in it, and no better one repeats it."""


class Verifier:
    """Names candidates, tightens their boxes and weighs the evidence for each."""

    def __init__(self, model: Model) -> None:
        specs = [obj.spec for obj in model.objects]
        self._is_detected = np.array([spec.detector_class is not None for spec in specs])
        self._needed = np.maximum([spec.false_evidence for spec in specs], model.settings.least_evidence)

    def __call__(self, look: Look, found: Candidates, looks: int) -> Verified | None:
        """Return None if no candidate is worth a full look."""
        if looks > 1 and len(found.scores):
            found = self._screen(look, found)
        if not len(found.scores):
            return None
        views, predictions = look(found.boxes_xyxy, found.objects, looks)
        boxes, evidence = tightened(found.boxes_xyxy, views, predictions), _evidence(predictions, found.scores)
        is_real = (evidence > self._needed.take(predictions.objects)) & suppress(boxes, evidence, predictions.objects)
        return Verified(views, predictions, boxes, evidence, is_real)

    def _screen(self, look: Look, found: Candidates) -> Candidates:
        """Return the candidates that show something, as the pose network names and frames them."""
        boxes, objects, evidence = _glance(look, found.boxes_xyxy, found.scores)
        # The detector often boxes only a part, such as a drill's body, and the rest is outside the crop.
        rows = suppress(boxes, evidence, objects).nonzero()[0]
        for _ in range(_RETRIES):
            spare = evidence[rows] - self._needed.take(objects[rows])
            if not len(rows := rows[(spare > _HOPELESS) & (spare < _SURE)]):
                break
            tried = _glance(look, boxes[rows].dot(_WIDEN), found.scores[rows])
            is_better = tried[2] > evidence[rows]
            rows = rows[is_better]
            boxes[rows], objects[rows], evidence[rows] = (each[is_better] for each in tried)
        kept = (evidence - self._needed.take(objects) > _PROMISING) & suppress(boxes, evidence, objects)
        named = np.where(self._is_detected.take(objects), objects, found.objects)
        return Candidates(boxes[kept], named[kept], found.scores[kept])


def _glance(look: Look, boxes_xyxy: Array, detector_scores: Array) -> tuple[Array, Array, Array]:
    """Return the tightened boxes, their objects and the evidence, from one look."""
    views, predictions = look(boxes_xyxy, None, 1)
    return tightened(boxes_xyxy, views, predictions), predictions.objects, _evidence(predictions, detector_scores)


def _evidence(predictions: Predictions, detector_scores: Array) -> Array:
    evidence: Array = predictions.presence + logit(predictions.scores, 1e-4) + logit(detector_scores, 1e-4)
    return evidence


def tightened(boxes_xyxy: Array, views: Views, predictions: Predictions) -> Array:
    """Return the boxes as the pose network sees them, wherever that makes sense."""
    if predictions.boxes_xyxy is None:
        return boxes_xyxy
    tight = views.boxes_in_frame(predictions.boxes_xyxy)
    return np.where((shorter_side(tight) > 1)[:, None], tight, boxes_xyxy)
