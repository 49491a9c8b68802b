"""Cropping the boxes in a frame, and running the pose network on them."""

from typing import NamedTuple

from posert.arrays import Array
from posert.geometry.camera import Camera
from posert.geometry.crop import Views, crop, face_boxes, with_depth
from posert.model.model import Model
from posert.runtime.predict.flip_averaging import SecondLook
from posert.runtime.predict.predictions import Answers, Family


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
