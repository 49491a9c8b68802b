"""From boxes to first poses: crop, run the pose network, and place."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from posert.arrays import Array
from posert.geometry import rotations
from posert.geometry.boxes import TO_CENTRE, TO_SIZE, shorter_side
from posert.geometry.crop import Views, crop, face_boxes, with_depth
from posert.model.model import Model
from posert.runtime.estimate import Estimate
from posert.runtime.observation import Observation
from posert.runtime.predict.flip_averaging import FlipAveraging
from posert.runtime.predict.placement import place
from posert.runtime.predict.predictions import PoseDecoder, Predictions
from posert.runtime.predict.shortlist import is_untrained, matched_starts, other_rotations

_BLANK_RANGE = 3
_SURE_TURN = 4.0  # the log odds of presence that a sure rotation is worth
_WIDER = 0.25  # of the box, on each side
_OUTWARD = np.array([-1, -1, 1, 1])

Look = Callable[[Observation, Views, Array | None, FlipAveraging | None], tuple[Predictions, Array]]
"""Crops and predicts. It also returns each crop's spread, from its darkest value to its lightest."""


class Predictor:
    """Runs the pose network on boxes. With `flips`, it averages each crop with its turned or mirrored twin."""

    def __init__(
        self,
        model: Model,
        decoder: PoseDecoder,
        *,
        flips: bool,
        tightens: bool,
        stage: Look | None = None,
    ) -> None:
        self._model, self._decoder, kind = model, decoder, model.settings.second_look
        self._flip_averaging = FlipAveraging(kind, model.objects) if kind and flips else None
        self._stage = stage
        self.tightens = tightens
        """Whether the network can say where in a crop the object's box is."""

    def __call__(
        self, observation: Observation, boxes_xyxy: Array, objects: Array | None, *, tighten: bool, flips: bool = True
    ) -> list[Estimate]:
        """Return an estimate for each box, placed in that box or, with `tighten`, in the one that the network sees.

        `objects` (n,) says what each box shows, with -1 where that is not known.
        """
        if not len(boxes_xyxy):
            return []
        camera, averaging = observation.camera, self._flip_averaging if flips else None
        views = face_boxes(boxes_xyxy, camera, *self._model.settings.framing)
        found, spread = (self._stage or self._look)(observation, views, objects, averaging)
        is_blank = spread < _BLANK_RANGE
        if tighten and self.tightens and found.boxes_xyxy is not None:
            tight = views.boxes_in_frame(found.boxes_xyxy)
            boxes_xyxy = np.where((shorter_side(tight) > 1)[:, None], tight, boxes_xyxy)
        matrices = rotations.to_matrix(rotations.multiply(views.turn_xyzw, found.quaternions_xyzw))
        scores, presence = (found.scores * ~is_blank).tolist(), np.where(is_blank, -20, found.presence).tolist()
        estimates = []
        for row, index in enumerate(found.objects.tolist()):
            obj, box = self._model.objects[index], boxes_xyxy[row].copy()
            centre_m = place(obj.shape, matrices[row, None], box, camera)[0] if obj.shape and camera else None
            descriptor = None if found.descriptors is None else found.descriptors[row]
            estimates.append(Estimate(obj, matrices[row], centre_m, box, scores[row], presence[row], None, descriptor))
        return estimates

    def _look(
        self, observation: Observation, views: Views, objects: Array | None, averaging: FlipAveraging | None
    ) -> tuple[Predictions, Array]:
        crops = crop(observation.pixels_bgr, views, self._model.settings.crop_px)
        spread = np.ptp(crops[:, ::5, ::5].reshape(len(crops), -1), 1)
        if self._model.settings.rgbd and observation.depth_m is not None:
            crops = with_depth(crops, observation.depth_m, views)
        return averaging(self._decoder, crops, objects) if averaging else self._decoder(crops, objects), spread

    def again(self, observation: Observation, estimates: Sequence[Estimate]) -> list[Estimate]:
        """Look for each estimate's object in its box."""
        boxes_xyxy = np.array([each.box_xyxy for each in estimates])
        return self(observation, boxes_xyxy, self._indices(estimates), tighten=True)

    def reframed(self, observation: Observation, estimates: Sequence[Estimate]) -> list[Estimate]:
        """Try each box at other sizes, and keep the clearest sight of its object. A detector may box only a part."""
        if not estimates:
            return []
        hints = np.array([_other_boxes(each.box_xyxy, observation.frame_bgr.shape)[1:] for each in estimates])
        count = hints.shape[1]
        tries = self(
            observation, hints.reshape(-1, 4), self._indices(estimates).repeat(count), tighten=True, flips=False
        )
        best = [max(tries[first : first + count], key=_clearness) for first in range(0, len(tries), count)]
        pairs = zip(estimates, self.again(observation, best), strict=True)
        return [max(old, replace(new, prior=old.prior), key=_clearness) for old, new in pairs]

    def other_turns(self, observation: Observation, first: Estimate) -> list[Estimate]:
        """Return other starts for the same object in the same box."""
        index = self._model.objects.index(first.obj)
        return other_rotations(observation, first) + matched_starts(
            observation, self._model.objects, first.box_xyxy, index
        )

    def _indices(self, estimates: Sequence[Estimate]) -> Array:
        return np.array([self._model.objects.index(each.obj) for each in estimates], np.int32)

    def alternatives(self, observation: Observation, first: Estimate, hint_xyxy: Array, index: int) -> list[Estimate]:
        """Return other starts for a box whose first is in doubt. `index` is its object, or -1 if that is open.

        The box may be loose, or hold only a part, so it is tried at other sizes. The codebook offers other rotations.
        """
        matched = matched_starts(observation, self._model.objects, hint_xyxy, index)
        if all(map(is_untrained, self._model.objects if index < 0 else [first.obj])):
            return matched
        hints = _other_boxes(hint_xyxy, observation.frame_bgr.shape)
        reframed = self(observation, hints, np.full(len(hints), index, np.int32), tighten=True, flips=False)
        rivals = {each.obj: each for each in sorted([first, *reframed], key=lambda each: each.presence)}
        turned = [start for each in rivals.values() for start in other_rotations(observation, each)]
        return [each for each in reframed if each.centre_m is not None] + turned + matched


def _clearness(estimate: Estimate) -> float:
    return estimate.presence + _SURE_TURN * estimate.score


def _other_boxes(box_xyxy: Array, frame_shape: Sequence[int]) -> Array:
    """Return a box as it is, smaller and larger, and drawn out on each side in turn, most where the frame cuts it."""
    reach = np.tile(box_xyxy.dot(TO_SIZE), 2) * _OUTWARD
    is_cut = np.abs(box_xyxy - [0, 0, frame_shape[1], frame_shape[0]]) < 0.06 * np.abs(reach)
    scaled = np.tile(box_xyxy.dot(TO_CENTRE), 2) + np.outer([0.5, 0.5 - _WIDER / 2, 0.5 + _WIDER], reach)
    return np.vstack([scaled, box_xyxy + np.diag(reach * np.where(is_cut, 4 * _WIDER, 2 * _WIDER))])
