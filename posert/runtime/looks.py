"""Looking at boxes in a frame, once or twice."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from posert.arrays import Array
from posert.codebooks import refine
from posert.geometry import rotations
from posert.geometry.camera import Camera
from posert.geometry.crop import Views, crop, face_boxes, with_depth
from posert.runtime.answers import Answers, Family
from posert.runtime.model import Known, Model

_HALF_TURN = rotations.multiply(np.array([0.0, 0, 1, 0]), np.eye(4))
_MIRROR = np.diag([1.0, -1, -1, 1])
_MEAN = np.array([0.5, 0.5])
# OpenCV's code for the flip, and the matrices that undo it on a quaternion and on a box.
_KINDS = {
    "turned": (-1, _HALF_TURN, -np.eye(4)[[2, 3, 0, 1]]),
    "mirrored": (1, _MIRROR, np.eye(4)[[2, 1, 0, 3]] * [-1, 1, -1, 1]),
}


class Shot(NamedTuple):
    """A frame, and what else is known of it."""

    frame_bgr: Array
    camera: Camera | None = None
    depth_m: Array | None = None


class Looker:
    """Crops along each box's ray, and runs the network."""

    def __init__(self, model: Model) -> None:
        self._settings, kind = model.settings, model.settings.second_look
        self._second_look = SecondLook(kind, model.objects) if kind else None

    def __call__(
        self, family: Family, shot: Shot, boxes_xyxy: Array, objects: Array | None, looks: int
    ) -> tuple[Views, Answers]:
        views = face_boxes(boxes_xyxy, shot.camera)
        crops = crop(shot.frame_bgr, views, self._settings.crop_px)
        if self._settings.rgbd and shot.depth_m is not None:
            crops = with_depth(crops, shot.depth_m, views)
        if looks > 1 and self._second_look:
            return views, self._second_look(family, crops, objects)
        return views, family(crops, objects)


class SecondLook:
    """Runs each crop with its turned or mirrored twin. A network errs differently on them, so the two average out.

    Where they disagree, the surer one stands, with a lower score.
    """

    def __init__(self, kind: str, objects: Sequence[Known]) -> None:
        self._flip, self._undo_quaternion, undo_box = _KINDS[kind]
        self._mean_box = np.vstack([np.eye(4), undo_box]) / 2
        self._equivalents = refine.Equivalents([known.entry.symmetry for known in objects])

    def __call__(self, family: Family, crops: Array, objects: Array | None) -> Answers:
        both = crops.repeat(2, 0)
        for picture in both[1::2]:
            cv2.flip(picture, self._flip, picture)
        found = family(both, None if objects is None else objects.repeat(2))
        found.quaternions_xyzw[1::2] = found.quaternions_xyzw[1::2].dot(self._undo_quaternion)
        pairs = np.arange(len(both)).reshape(-1, 2) ^ (found.scores[1::2] > found.scores[::2])[:, None]  # surer first
        named, scores = found.objects.take(pairs), found.scores.take(pairs) + 1e-9
        quaternions = self._equivalents.align(found.quaternions_xyzw.take(pairs, 0), named[:, 0])
        scores[:, 1] *= named[:, 0] == named[:, 1]
        blended, share = refine.blend_neighbours(quaternions, scores)
        boxes = None if found.boxes_xyxy is None else found.boxes_xyxy.reshape(-1, 8).dot(self._mean_box)
        presence = found.presence.reshape(-1, 2).dot(_MEAN)
        return Answers(named[:, 0], blended, np.minimum(scores[:, 0] * share, 1.0), presence, boxes)
