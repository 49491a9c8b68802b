"""From a frame to poses."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from posert.arrays import Array
from posert.backends.forks import ForkSafeLock
from posert.errors import InputError, ModelError
from posert.geometry.camera import Camera
from posert.limits import MAX_BOXES
from posert.model.file import load_model
from posert.model.model import BUILT_IN, Model
from posert.runtime import inputs
from posert.runtime.observation import Observation
from posert.runtime.pipeline import Pipeline
from posert.runtime.pose import Pose
from posert.runtime.predict.shortlist import is_untrained
from posert.runtime.results import as_estimate, as_pose
from posert.runtime.startup import Options, Started, start_pipeline

_UNKNOWN_BELOW = -2.0  # log odds of presence under which a box that nothing fits holds nothing known


class PoseEstimator:
    """Estimates poses with one model. Any thread may call it; calls take turns.

    `model` is a `.pose` file, or None for the built-in one. `backend` is auto, tensorrt, cuda, openvino or cpu;
    `precision` is auto, fp32, fp16 or int8; `search` is auto, faiss-cpu, faiss-gpu or graph.
    `threads` limits the CPU backends. `detector` is a DETR or YOLO `.onnx` file to find boxes with, and
    `detector_classes` maps its classes to the model's labels. `looks=1` turns off flip averaging, and the
    second search for objects that were not found.
    Without `refine`, a descriptor model gives the rotation of the nearest codebook entry as it is.
    `refiner` is a `.pose` file from `pose-train refiner`, to use instead of the built-in one.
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
        detector_classes: Mapping[str, str] | None = None,
        refine: bool = True,
        refiner: str | PathLike[str] | None = None,
        looks: int = 2,
    ) -> None:
        options = Options(backend, precision, threads, search, detector, detector_classes, refine, refiner, looks)
        self.model = model if isinstance(model, Model) else load_model(BUILT_IN if model is None else Path(model))
        if not self.model.objects:
            raise ModelError(f"{model} is a refiner, and knows no objects. Pass it as refiner=, or with --refiner.")
        self.labels = self.model.labels
        self.shapes = {obj.spec.label: obj.shape for obj in self.model.objects if obj.shape}
        self.bounds_m = {label: shape.bounds_m for label, shape in self.shapes.items()}
        self.symmetries = {obj.spec.label: obj.spec.symmetry for obj in self.model.objects}
        self._indices: dict[str | None, int] = {None: -1, **{label: index for index, label in enumerate(self.labels)}}
        self._lock, self._spare_lock = ForkSafeLock(), ForkSafeLock()
        with ExitStack() as resources:
            pipeline, self.backend, self.precision, self.search, self.gpu_stages, self._release_frame = start_pipeline(
                self.model, options, resources
            )
            self._resources = resources.pop_all()
        self._pipeline: Pipeline | None = pipeline
        self._spare: Started | None = None
        self._spare_options = replace(options, backend="cpu" if self.backend == "cpu" else backend, threads=1)
        self.can_detect, self.can_refine = bool(pipeline.find or pipeline.sought), pipeline.refine is not None
        self._needs_refiner = any(map(is_untrained, self.model.objects))

    def estimate(
        self,
        frame_bgr: Any,
        boxes_xyxy: Any = None,
        labels: Sequence[str | None] | None = None,
        camera: Camera | None = None,
        depth_m: Array | None = None,
    ) -> list[Pose]:
        """Return one pose per given box, in order; or, with no boxes, those of the objects found, best first.

        A box is a hint: it may be loose, or cover only what shows of the object.
        The frame may be on the GPU, as any array that offers DLPack or the CUDA array interface.
        `depth_m` is a float image aligned with the frame, with 0 or NaN where unknown.
        """
        observation = self.observe(frame_bgr, camera, depth_m, guess_camera=boxes_xyxy is None or self._needs_refiner)
        boxes, objects = self.checked_boxes(boxes_xyxy, labels)
        with self.pipeline() as pipeline:
            if boxes is None:
                return [as_pose(estimate, observation) for estimate in pipeline.search(observation)]
            estimates = pipeline.in_boxes(observation, boxes, objects)
        named = [False] * len(boxes) if objects is None else (objects >= 0).tolist()
        return [
            as_pose(each, observation, is_known=is_named or each.is_found or each.presence > _UNKNOWN_BELOW)
            for each, is_named in zip(estimates, named, strict=True)
        ]

    def refine(
        self, frame_bgr: Any, starts: Sequence[Pose], camera: Camera | None = None, depth_m: Array | None = None
    ) -> list[Pose]:
        """Correct poses that are roughly right, and score them. Returns one pose per start, in order."""
        if camera is None:
            raise InputError("refine needs a camera, to draw each object where its start puts it.")
        if not isinstance(starts, Sequence) or len(starts) > MAX_BOXES:
            raise InputError(f"starts must be a list of at most {MAX_BOXES:,} poses, such as Pose.from_matrix makes.")
        observation = self.observe(frame_bgr, camera, depth_m)
        estimates = [as_estimate(start, self.model) for start in starts]
        with self.pipeline() as pipeline:
            return [as_pose(estimate, observation) for estimate in pipeline.from_starts(observation, estimates)]

    def observe(
        self, frame_bgr: Any, camera: Camera | None, depth_m: Array | None, *, guess_camera: bool = False
    ) -> Observation:
        """Check a frame for the stages. With `guess_camera`, a typical lens lets the refiner check detections."""
        frame_bgr = inputs.checked_frame_anywhere(frame_bgr)
        camera = inputs.checked_camera(camera, frame_bgr)
        if depth_m is not None:
            return Observation(frame_bgr, camera, inputs.checked_depth(depth_m, frame_bgr, camera))
        if self.model.settings.rgbd:
            raise InputError("This model was trained with --rgbd, so it needs depth_m and a camera.")
        if camera is None and guess_camera and self.can_refine:
            height, width = frame_bgr.shape[:2]
            focal_px = max(width, height)
            return Observation(frame_bgr, Camera(focal_px, focal_px, width / 2, height / 2), is_camera_guessed=True)
        return Observation(frame_bgr, camera)

    def checked_boxes(self, boxes_xyxy: Any, labels: Sequence[str | None] | None) -> tuple[Array | None, Array | None]:
        """Return (n, 4) boxes and their objects' indices, each if given."""
        if boxes_xyxy is None:
            if labels is not None:
                raise InputError("labels name the objects in boxes_xyxy, so pass both or neither.")
            return None, None
        boxes: Array = np.array(inputs.checked_boxes(boxes_xyxy))
        return boxes, inputs.checked_labels(labels, len(boxes), self._indices)

    @contextmanager
    def pipeline(self) -> Iterator[Pipeline]:
        """Lend the stages to one thread. The frames that it gives them must not change until it gives them back."""
        with self._lock:
            if self._pipeline is None:
                raise InputError("This estimator is closed.")
            try:
                yield self._pipeline
            finally:
                self._release_frame()

    @contextmanager
    def spare_pipeline(self) -> Iterator[Pipeline]:
        """Lend a second set of stages, with one thread each, for work beside the first. It starts on first use."""
        with self._spare_lock:
            if self._pipeline is None:
                raise InputError("This estimator is closed.")
            self._spare = self._spare or start_pipeline(self.model, self._spare_options, self._resources)
            try:
                yield self._spare.pipeline
            finally:
                self._spare.release_frame()

    def close(self) -> None:
        """Wait for any search in the background, and free the networks, the search indexes and any GPU memory."""
        with self._lock, self._spare_lock:
            self._pipeline = self._spare = None
            self._resources.close()

    def __enter__(self) -> PoseEstimator:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
