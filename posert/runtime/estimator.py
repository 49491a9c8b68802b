"""From a frame to poses."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from posert.arrays import Array
from posert.errors import InputError
from posert.geometry import rotations
from posert.geometry.camera import Camera
from posert.geometry.crop import Views
from posert.model.file import load_model
from posert.model.model import BUILT_IN, Model
from posert.runtime import inputs
from posert.runtime.detect.verifying import Verifier, tightened
from posert.runtime.pipeline import Pipeline, open_pipeline
from posert.runtime.pose import Pose
from posert.runtime.predict.crop_stage import CropStage, Observation
from posert.runtime.predict.placement import Placement
from posert.runtime.predict.predictions import Predictions

_UNKNOWN_BELOW = -2.0  # log odds of presence under which a box holds nothing known
_FOLLOWED_ABOVE = 0.0


class PoseEstimator:
    """Estimates poses with one model. Any thread may call it; calls take turns.

    `model` is a `.pose` file, or None for the built-in one. `backend` is auto, tensorrt, cuda or cpu;
    `precision` is auto, fp32, fp16 or int8; `search` is auto, faiss-cpu, faiss-gpu or graph.
    `threads` limits the CPU backend. `detector` is a DETR or YOLO `.onnx` file to find boxes with.
    `looks=1` takes about half the time and is less accurate.
    Without `refine`, a descriptor model gives the rotation of the nearest codebook entry as it is.
    """

    def __init__(
        self,
        model: str | PathLike[str] | Model | None = None,
        backend: str = "auto",
        precision: str = "auto",
        *,
        threads: int | None = None,
        search: str = "auto",
        detector: str | PathLike[str] | None = None,
        refine: bool = True,
        looks: int = 2,
    ) -> None:
        if looks not in (1, 2):
            raise InputError(f"looks must be 1 or 2; got {looks!r}.")
        self.model = model if isinstance(model, Model) else load_model(BUILT_IN if model is None else Path(model))
        self.labels = self.model.labels
        self.bounds_m = {obj.spec.label: obj.bounds_m for obj in self.model.objects if obj.bounds_m is not None}
        self._indices: dict[str | None, int] = {None: -1, **{label: index for index, label in enumerate(self.labels)}}
        self._placement = Placement(self.model.objects)
        self._looks, self._crop_stage, self._verify = looks, CropStage(self.model), Verifier(self.model)
        self._lock = threading.Lock()
        with ExitStack() as resources:
            pipeline = open_pipeline(self.model, backend, precision, threads, search, detector, refine, resources)
            self._resources = resources.pop_all()
        self._pipeline: Pipeline | None = pipeline
        self.backend, self.precision, self.search = pipeline.backend, pipeline.precision, pipeline.search
        self.can_detect, self.can_follow = pipeline.find is not None, pipeline.tightens

    def estimate(
        self,
        frame_bgr: Array,
        boxes_xyxy: Any = None,
        labels: Sequence[str | None] | None = None,
        camera: Camera | None = None,
        depth_m: Array | None = None,
    ) -> list[Pose]:
        """Return one pose per given box, in order; or, with no boxes, those of the objects found, best first.

        `depth_m` is a float image aligned with the frame, with 0 or NaN where unknown.
        """
        observation = self._checked(frame_bgr, camera, depth_m)
        if boxes_xyxy is None:
            if labels is not None:
                raise InputError("labels name the objects in boxes_xyxy, so pass both or neither.")
            return self._detect(observation)
        boxes = inputs.checked_boxes(boxes_xyxy)
        objects = inputs.checked_labels(labels, len(boxes), self._indices)
        if not len(boxes):
            return []
        views, predictions = self._crop_stage(self._read, observation, boxes, objects, self._looks)
        is_known = predictions.presence > _UNKNOWN_BELOW
        return self._poses(
            observation,
            boxes,
            views.edges,
            views,
            predictions,
            is_known if objects is None else is_known | (objects >= 0),
        )

    def follow(
        self,
        frame_bgr: Array,
        boxes_xyxy: Any,
        labels: Sequence[str],
        camera: Camera | None = None,
        depth_m: Array | None = None,
    ) -> list[Pose]:
        """Look for objects near where they are expected. Each pose has a tightened box, or the label None if gone."""
        observation, boxes = self._checked(frame_bgr, camera, depth_m), inputs.checked_boxes(boxes_xyxy)
        objects = inputs.checked_labels(labels, len(boxes), self._indices)
        if not len(boxes):
            return []
        views, predictions = self._crop_stage(self._read, observation, boxes, objects, 1)
        boxes = tightened(boxes, views, predictions)
        return self._poses(
            observation,
            boxes,
            views.camera.unproject_boxes(boxes),
            views,
            predictions,
            predictions.presence > _FOLLOWED_ABOVE,
        )

    def _detect(self, observation: Observation) -> list[Pose]:
        with self._lock:
            find = self._open_pipeline().find
            if find is None:
                raise InputError(
                    "This model has no detector. Pass boxes (boxes_xyxy=, or --boxes CSV), "
                    "or a DETR or YOLO ONNX export that finds them (detector=, or --detector FILE)."
                )
            found = find(observation.frame_bgr)
        if not len(boxes := found.boxes_xyxy):
            return []
        look = partial(self._crop_stage, self._read, observation)
        if not self.can_follow:
            views, predictions = look(boxes, found.objects, self._looks)
            predictions, is_real = (
                predictions._replace(scores=predictions.scores * found.scores),
                np.ones(len(boxes), bool),
            )
        elif verified := self._verify(look, found, self._looks):
            views, predictions, boxes, _, is_real = verified
        else:
            return []
        poses = self._poses(observation, boxes, views.camera.unproject_boxes(boxes), views, predictions, is_real)
        return sorted((pose for pose in poses if pose.label is not None), key=lambda pose: -pose.score)

    def _checked(self, frame_bgr: Array, camera: Camera | None, depth_m: Array | None) -> Observation:
        frame_bgr = inputs.checked_frame(frame_bgr)
        camera = inputs.checked_camera(camera, frame_bgr)
        if depth_m is None and self.model.settings.rgbd:
            raise InputError("This model was trained with --rgbd, so it needs depth_m and a camera.")
        return Observation(
            frame_bgr, camera, None if depth_m is None else inputs.checked_depth(depth_m, frame_bgr, camera)
        )

    def _read(self, crops: Array, objects: Array | None) -> Predictions:
        with self._lock:
            return self._open_pipeline().decoder(crops, objects)

    def _poses(
        self,
        observation: Observation,
        boxes: Array,
        edges: Array,
        views: Views,
        predictions: Predictions,
        is_known: Array,
    ) -> list[Pose]:
        """Turn the answers back into the camera frame, and place them."""
        quaternions = rotations.multiply(views.turn_xyzw, predictions.quaternions_xyzw)
        quaternions *= np.copysign(1, quaternions[:, 3:])
        matrices = rotations.to_matrix(quaternions)
        translations = self._placement(predictions.objects, matrices, edges, observation.camera, observation.depth_m)
        names = [
            self.labels[index] if known else None
            for index, known in zip(predictions.objects.tolist(), is_known.tolist(), strict=True)
        ]
        rows = zip(names, predictions.scores.tolist(), boxes, matrices, quaternions, translations, strict=True)
        return [Pose(name, score, box.copy(), matrix.copy(), q.copy(), t) for name, score, box, matrix, q, t in rows]

    def _open_pipeline(self) -> Pipeline:
        if self._pipeline is None:
            raise InputError("This estimator is closed.")
        return self._pipeline

    def close(self) -> None:
        """Free the networks, the search indexes and any GPU memory."""
        with self._lock:
            self._pipeline = None
            self._resources.close()

    def __enter__(self) -> PoseEstimator:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
