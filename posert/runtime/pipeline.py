"""The stages of a frame, put together: detect, predict, place and refine."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from posert.arrays import Array, logit, sigmoid
from posert.errors import InputError
from posert.geometry import boxes
from posert.model.model import Model, ObjectModel
from posert.runtime.detect.blobs import search_blobs
from posert.runtime.detect.confirming import Confirming
from posert.runtime.detect.detector import CANDIDATE_SCORE, Candidates, Finder, OwnDetector
from posert.runtime.detect.ghosts import is_ghost
from posert.runtime.detect.other_views import detect_in_other_views
from posert.runtime.detect.shape_search import search_shapes
from posert.runtime.estimate import FOUND_SCORE, Estimate
from posert.runtime.observation import Observation
from posert.runtime.predict.placement import outline_box
from posert.runtime.predict.predictor import Predictor
from posert.runtime.predict.shortlist import is_untrained, rematched
from posert.runtime.refine.hypotheses import (
    LONG_RACE,
    STEPS,
    are_alike,
    best_of,
    explains,
    is_partly_hidden,
    search_around,
)
from posert.runtime.refine.refiner import Refiner
from posert.runtime.repeats import is_repeat, without_repeats

_WORTH_A_LOOK = -3.5  # log odds of presence, with the detector's prior
_DETECTOR_WEIGHT = 3.0  # a box on a part of an object may be clear to the detector alone
_SECOND_DOUBT = 0.7  # log odds: twice the tries would let in twice the clutter
_SURE_SCORE = 0.9


@dataclass(frozen=True)
class Pipeline:
    """Takes a checked frame to estimates. One thread may use it at a time."""

    model: Model
    find: Finder | None
    predict: Predictor
    refine: Refiner | None
    sought: Sequence[ObjectModel] = ()
    """The objects that no detector knows, and that are found by their shapes."""
    searches_twice: bool = True
    """Whether `search_again` does anything."""

    def search(self, observation: Observation) -> list[Estimate]:
        """Return the objects that the detector and their shapes lead to, best first."""
        leads = search_shapes(self.refine, observation, self.sought) if self.refine else []
        candidates = self.detect(observation)
        found = self.confirm(observation, [*candidates, *leads])
        return _by_score([*found, *self.search_again(observation, candidates, found)])

    def search_again(
        self, observation: Observation, candidates: Sequence[Estimate], taken: Sequence[Estimate]
    ) -> list[Estimate]:
        """Look by other means for the trained objects that are not `taken`, once their `candidates` have failed.

        The detector errs differently on other views of the frame, and templates err differently from the pose network.
        """
        trained = [obj for obj in self.model.objects if obj.shape and obj not in self.sought and not is_untrained(obj)]
        missing = set(trained) - {each.obj for each in taken}
        if not (missing and self.searches_twice and self.refine and observation.camera and self.predict.tightens):
            return []
        confirming, turned = Confirming(self.predict, self.refine, observation, _SECOND_DOUBT), list[Estimate]()
        if isinstance(self.find, OwnDetector) and self.model.settings.second_look == "turned":
            detected = detect_in_other_views(self.find, observation)
            wanted = np.array([self.model.objects[index] in missing for index in detected.objects.tolist()], bool)
            turned = self._posed(observation, detected.where(wanted), renames=False)
        found = confirming(turned, taken)
        missing -= {each.obj for each in found}
        found += confirming.by_templates([e for e in (*candidates, *turned) if e.obj in missing], [*taken, *found])
        return without_repeats([e for e in _by_score(found) if not any(is_repeat(e, other) for other in taken)])

    def confirm(
        self, observation: Observation, candidates: Sequence[Estimate], known: Sequence[Estimate] = ()
    ) -> list[Estimate]:
        """Return the candidates that prove to be there, best first, but for those that are `known` already."""
        starts = [
            each for each in candidates if not any(each.centre_m is not None and are_alike(each, k) for k in known)
        ]
        found = [each for each in starts if not self._can_refine(each)]
        if self.refine:
            found += Confirming(self.predict, self.refine, observation)([e for e in starts if e not in found], known)
        if self.refine and observation.is_grey:  # grey on grey is too faint for the detector
            shaped = [obj for obj in self.model.objects if obj.shape]
            found += search_blobs(self.refine, observation, shaped, [*known, *found])
        found = without_repeats(_by_score(each for each in found if each.is_found))
        return [e for row, e in enumerate(found) if not (e.obj in self.sought and is_ghost(e, [*known, *found[:row]]))]

    def in_boxes(
        self, observation: Observation, boxes_xyxy: Array, objects: Array | None, known: Sequence[Estimate] = ()
    ) -> list[Estimate]:
        """Return an estimate for each box. Where the pose network sees one of the `known` in a box, that is it."""
        can_refine = self.refine is not None and observation.camera is not None
        starts = self.predict(observation, boxes_xyxy, objects, tighten=can_refine)
        starts = [rematched(observation, *pair, known) for pair in zip(starts, boxes_xyxy, strict=True)]
        estimates = [next((each for each in known if are_alike(start, each)), start) for start in starts]
        rows = [row for row, start in enumerate(starts) if estimates[row] is start and self._can_refine(start)]
        firsts = self.refine(observation, [starts[row] for row in rows], STEPS) if self.refine else []
        for row, first in zip(rows, firsts, strict=True):
            index = -1 if objects is None else int(objects[row])
            estimates[row] = self._best_in_box(observation, starts[row], first, boxes_xyxy[row], index)
        pairs = zip(estimates, boxes_xyxy, strict=True)
        return [each if each in known else replace(each, box_xyxy=box.copy()) for each, box in pairs]

    def from_starts(self, observation: Observation, starts: Sequence[Estimate]) -> list[Estimate]:
        """Refine poses that are roughly right."""
        if self.refine is None:
            raise InputError("This estimator has no refiner: it was made with refine=False, or has no mesh.")
        estimates = self.refine(observation, starts, 2 * STEPS)
        for row, (start, estimate) in enumerate(zip(starts, estimates, strict=True)):
            if estimate.score < _SURE_SCORE:
                estimates[row] = search_around(self.refine, observation, start, estimate, 2 * STEPS)
            estimates[row].box_xyxy = outline_box(estimates[row], observation)
        return estimates

    def detect(self, observation: Observation) -> list[Estimate]:
        """Detect boxes, and let the pose network name, tighten and pose them."""
        if self.find is None:
            if self.sought:
                return []
            raise InputError(
                "This model has no detector. Pass boxes (boxes_xyxy=, or --boxes CSV), "
                "or a DETR or YOLO ONNX export that finds them (detector=, or --detector FILE)."
            )
        return self._posed(observation, self.find(observation.frame_bgr))

    def _posed(self, observation: Observation, detected: Candidates, *, renames: bool = True) -> list[Estimate]:
        boxes_xyxy, objects, scores = detected
        if not self.predict.tightens:  # then it cannot tell an object from clutter either
            estimates = self.predict(observation, boxes_xyxy, objects, tighten=False)
            return [
                replace(e, score=e.score * s, presence=20.0) for e, s in zip(estimates, scores.tolist(), strict=True)
            ]
        glances = self.predict(observation, boxes_xyxy, None if renames else objects, tighten=True, flips=False)
        for row, glance in enumerate(glances):
            boxes_xyxy[row] = glance.box_xyxy
            objects[row] = (
                objects[row] if glance.obj.spec.detector_class is None else self.model.objects.index(glance.obj)
            )
        presence = np.array([each.presence for each in glances])
        priors = _DETECTOR_WEIGHT * np.log(scores / CANDIDATE_SCORE)
        kept = (presence + priors > _WORTH_A_LOOK) & boxes.suppress(boxes_xyxy, presence, objects, 0.6)
        estimates = self.predict(observation, boxes_xyxy[kept], objects[kept], tighten=True)
        for estimate, detected, prior in zip(estimates, scores[kept], priors[kept].tolist(), strict=True):
            if self._can_refine(estimate):
                estimate.prior = prior
            else:  # nothing else will check it, so all three must believe in it
                chance = estimate.score * sigmoid(estimate.presence + logit(detected, 1e-4))
                estimate.presence = float(logit(chance, 1e-9))
        return [estimate for estimate in estimates if estimate.presence + estimate.prior > _WORTH_A_LOOK]

    def _best_in_box(
        self, observation: Observation, start: Estimate, first: Estimate, hint_xyxy: Array, index: int
    ) -> Estimate:
        """Where the first fit is poor or partly hidden, or the codebook torn, race other starts against it."""
        assert self.refine is not None
        # A box around only what shows starts the object too far away, where it may well fit.
        is_plain = not is_partly_hidden(first) and explains(observation, first, hint_xyxy)
        if is_plain and first.score > _SURE_SCORE and start.score > FOUND_SCORE:
            return first
        others = self.predict.alternatives(observation, start, hint_xyxy, index)
        return best_of(self.refine, observation, first, others, hint_xyxy, LONG_RACE)

    def _can_refine(self, estimate: Estimate) -> bool:
        return self.refine is not None and estimate.centre_m is not None


def _by_score(estimates: Iterable[Estimate]) -> list[Estimate]:
    return sorted(estimates, key=lambda each: -each.score)
