"""Finding boxes with a model's own detector."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from posert.arrays import Array, Network
from posert.geometry.boxes import shorter_side, suppress
from posert.model.model import ObjectModel
from posert.runtime.detect.letterbox import fitted_size, letterbox
from posert.runtime.observation import Frame

CANDIDATE_SCORE = 0.25
"""Low, because the pose network checks each candidate."""
_FAINT_SCORE, _CLEAR_SCORE, _FAINT_TRIES = 0.08, 0.6, 4


class Candidates(NamedTuple):
    """Boxes that may hold a known object."""

    boxes_xyxy: Array
    objects: Array
    scores: Array

    def where(self, marks: Array) -> "Candidates":
        """Return the marked rows."""
        return Candidates(*(column[marks] for column in self))


Finder = Callable[[Frame], Candidates]


class OwnDetector:
    """Runs the detector that was trained with the model. A `stage` takes over the letterbox and the network."""

    def __init__(
        self,
        objects: Sequence[ObjectModel],
        network: Network,
        size_wh: tuple[int, int],
        stage: Callable[[Frame, bool], Mapping[str, Array]] | None = None,
    ) -> None:
        self._network, self._size_wh, self._outputs = network, size_wh, stage or self._on_host
        classes = {obj.spec.detector_class: index for index, obj in enumerate(objects)}
        last = max((number for number in classes if number is not None), default=0)
        self._objects = np.array([classes.get(number, -1) for number in range(last + 2)], np.int32)

    def __call__(self, frame_bgr: Frame, *, turned: bool = False) -> Candidates:
        """With `turned`, the network sees the frame upside down. The boxes are always the frame's own."""
        outputs, (_, scale) = self._outputs(frame_bgr, turned), fitted_size(frame_bgr.shape, self._size_wh)
        boxes, scores = outputs["boxes"][0], outputs["scores"][0]
        boxes = np.tile(self._size_wh, 2) - boxes[:, [2, 3, 0, 1]] if turned else boxes
        objects = self._objects.take(outputs["classes"][0], mode="clip")
        kept = (scores > _FAINT_SCORE) & (objects >= 0) & (shorter_side(boxes) > 1)
        kept[kept] = suppress(boxes[kept], scores[kept], objects[kept])
        boxes, objects, scores = boxes[kept], objects[kept], scores[kept]
        # A plain or dark object scores low wherever it is, but still highest where it is.
        is_better_twin = (objects[:, None] == objects) & (scores[:, None] < scores)
        is_worth_trying = (is_better_twin.sum(1) < _FAINT_TRIES) & ~is_better_twin.dot(scores > _CLEAR_SCORE)
        kept = (scores > CANDIDATE_SCORE) | is_worth_trying
        return Candidates(boxes.astype(float) / scale, objects, scores).where(kept)

    def _on_host(self, frame_bgr: Frame, turned: bool) -> Mapping[str, Array]:
        canvas, _ = letterbox(np.asarray(frame_bgr), self._size_wh)
        return self._network((cv2.flip(canvas, -1) if turned else canvas)[None])
