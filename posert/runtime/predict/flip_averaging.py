"""Averaging the predictions for a crop and for its turned or mirrored copy."""

from collections.abc import Sequence

import cv2
import numpy as np

from posert.arrays import Array
from posert.codebooks.neighbours import Equivalents, blend_neighbours
from posert.geometry import rotations
from posert.model.model import ObjectModel
from posert.runtime.predict.predictions import PoseDecoder, Predictions

_HALF_TURN = rotations.multiply(np.array([0.0, 0, 1, 0]), np.eye(4))
_MIRROR = np.diag([1.0, -1, -1, 1])
_MEAN = np.array([0.5, 0.5])
# OpenCV's code for the flip, and the matrices that undo it on a quaternion and on a box.
_KINDS = {
    "turned": (-1, _HALF_TURN, -np.eye(4)[[2, 3, 0, 1]]),
    "mirrored": (1, _MIRROR, np.eye(4)[[2, 1, 0, 3]] * [-1, 1, -1, 1]),
}


class FlipAveraging:
    """Runs each crop with its turned or mirrored twin. A network errs differently on them, so the two average out.

    Where they disagree, the surer one stands, with a lower score. An object that was added from photographs alone has
    no flipped views in its codebook, so only its own crop counts.
    """

    def __init__(self, kind: str, objects: Sequence[ObjectModel]) -> None:
        self._flip, self._undo_quaternion, self._undo_box = _KINDS[kind]
        self.signs = np.array([-1, self._flip, 1])
        """What the flip multiplies homogeneous crop coordinates by."""
        self._equivalents = Equivalents([obj.spec.symmetry for obj in objects])
        self._is_one_way = np.array([obj.spec.head is None and obj.shape is None for obj in objects])

    def __call__(self, decoder: PoseDecoder, crops: Array, objects: Array | None) -> Predictions:
        both = crops.repeat(2, 0)
        for twin in both[1::2]:
            cv2.flip(twin, self._flip, twin)
        return self.merged(decoder(both, None if objects is None else objects.repeat(2)))

    def merged(self, found: Predictions) -> Predictions:
        """Make one row of each two: a crop's, and then its twin's."""
        found.quaternions_xyzw[1::2] = found.quaternions_xyzw[1::2].dot(self._undo_quaternion)
        alone = np.flatnonzero(self._is_one_way.take(found.objects).reshape(-1, 2).any(1)) * 2
        for column in (found.objects, found.quaternions_xyzw, found.scores, found.presence):
            column[alone + 1] = column[alone]
        if found.boxes_xyxy is not None:
            found.boxes_xyxy[1::2] = found.boxes_xyxy[1::2].dot(self._undo_box)
            found.boxes_xyxy[alone + 1] = found.boxes_xyxy[alone]
        pairs = (
            np.arange(len(found.scores)).reshape(-1, 2) ^ (found.scores[1::2] > found.scores[::2])[:, None]
        )  # surer first
        named, scores = found.objects.take(pairs), found.scores.take(pairs) + 1e-9
        quaternions = self._equivalents.align(found.quaternions_xyzw.take(pairs, 0), named[:, 0])
        scores[:, 1] *= named[:, 0] == named[:, 1]
        blended, share = blend_neighbours(quaternions, scores)
        boxes = None if found.boxes_xyxy is None else _MEAN @ found.boxes_xyxy.reshape(-1, 2, 4)
        presence = found.presence.reshape(-1, 2).dot(_MEAN)
        descriptors = None if found.descriptors is None else found.descriptors[::2]
        return Predictions(named[:, 0], blended, np.minimum(scores[:, 0] * share, 1.0), presence, boxes, descriptors)
