"""Cropping the boxes in a frame, and running the pose network on them."""

from typing import NamedTuple

from posert.arrays import Array
from posert.geometry.camera import Camera
from posert.geometry.crop import Views, crop, face_boxes, with_depth
from posert.model.model import Model
from posert.runtime.predict.flip_averaging import FlipAveraging
from posert.runtime.predict.predictions import PoseDecoder, Predictions


class Observation(NamedTuple):
    """A frame, and what else is known of it."""

    frame_bgr: Array
    camera: Camera | None = None
    depth_m: Array | None = None


class CropStage:
    """Crops along each box's ray, and runs the network."""

    def __init__(self, model: Model) -> None:
        self._settings, kind = model.settings, model.settings.second_look
        self._flip_averaging = FlipAveraging(kind, model.objects) if kind else None

    def __call__(
        self, decoder: PoseDecoder, observation: Observation, boxes_xyxy: Array, objects: Array | None, looks: int
    ) -> tuple[Views, Predictions]:
        views = face_boxes(boxes_xyxy, observation.camera)
        crops = crop(observation.frame_bgr, views, self._settings.crop_px)
        if self._settings.rgbd and observation.depth_m is not None:
            crops = with_depth(crops, observation.depth_m, views)
        if looks > 1 and self._flip_averaging:
            return views, self._flip_averaging(decoder, crops, objects)
        return views, decoder(crops, objects)
