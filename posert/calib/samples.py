"""Network inputs to calibrate on and to judge with, made by the runtime's own crop."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from posert.arrays import Array
from posert.data.datasets import is_labelled, read_dataset
from posert.data.images import read_image
from posert.data.sample import Sample, by_frame, crop_samples
from posert.errors import InputError
from posert.evaluation.bop_labels import match_objects, relabel
from posert.geometry.crop import crop, face_boxes
from posert.model.model import Model
from posert.onboarding.codebook_crops import photographed_crops
from posert.runtime.detect.letterbox import letterbox
from posert.runtime.estimator import PoseEstimator
from posert.sources.opening import open_source

_MOST_CROPS, _MOST_FRAMES = 600, 100
_Item = TypeVar("_Item")


@dataclass(frozen=True, eq=False)
class Samples:
    """Inputs of one network, with their truth where it is known."""

    images: Array
    objects: Array | None = None
    quaternions_xyzw: Array | None = None

    def __len__(self) -> int:
        return len(self.images)

    def take(self, rows: Array) -> Samples:
        """Return some of them."""
        objects, turns = (None if each is None else each[rows] for each in (self.objects, self.quaternions_xyzw))
        return Samples(self.images[rows], objects, turns)

    def halves(self) -> tuple[Samples, Samples]:
        """Split at random into those to calibrate on and those to judge with."""
        order = np.random.default_rng(0).permutation(len(self))
        return self.take(order[::2]), self.take(order[1::2])

    def at_full_contrast(self) -> Samples:
        """Stretch the colours over the whole range, as better light would."""
        colours = self.images[..., :3]
        low, high = np.percentile(colours[:, ::4, ::4], [1, 99])
        stretched = ((colours - np.float32(low)) * np.float32(255 / max(high - low, 1))).clip(0, 255).astype(np.uint8)
        return replace(self, images=np.concatenate([stretched, self.images[..., 3:]], -1))


def gather(model: Model, data: Path) -> dict[str, Samples]:
    """Read a labels CSV, a BOP folder, a folder of images or a video, for each of a model's networks."""
    if model.settings.family == "refiner":
        raise InputError("A refiner is calibrated on the pairs in its checkpoint. Leave out --calib.")
    if is_labelled(data):
        rows = [
            row
            for row in relabel(read_dataset(data, "train", need_poses=False), match_objects(model, data))
            if row.label in ("", *model.labels)
        ]
        if not rows:
            raise InputError(f"{data} has none of the model's labels ({', '.join(model.labels)}).")
        found = {"pose": _labelled_crops(model, _spread(rows, _MOST_CROPS))}
        frames: Iterator[Array] = (read_image(group[0].image) for group in _spread(by_frame(rows), _MOST_FRAMES))
    elif model.settings.rgbd:
        raise InputError("An RGB-D model calibrates on a labels CSV with a depth column, or on a BOP folder.")
    else:
        found, frames = {"pose": _found_crops(model, data)}, _frames(data, _MOST_FRAMES)
    if size_wh := model.settings.detector_wh:
        found["detector"] = Samples(np.array([letterbox(frame, size_wh)[0] for frame in frames]))
    return found


def _labelled_crops(model: Model, rows: Sequence[Sample]) -> Samples:
    size_px, framing, rgbd = model.settings.crop_px, model.settings.framing, model.settings.rgbd
    if any(row.quaternion_xyzw is None or not row.label for row in rows):
        return Samples(crop_samples(rows, size_px, *framing, rgbd=rgbd)[0])
    crops, turns = map(np.concatenate, zip(*photographed_crops(rows, size_px, *framing, rgbd=rgbd), strict=True))
    return Samples(crops, np.array([model.labels.index(row.label) for row in rows], np.int32), turns)


def _found_crops(model: Model, data: Path) -> Samples:
    """Crop what the model's detector finds. With no detector, each picture is taken to show one object."""
    crops = []
    with PoseEstimator(model, "cpu", "fp32") as estimator:
        for frame in _frames(data, _MOST_CROPS // 2):
            whole = [np.array([0, 0, *frame.shape[1::-1]], float)]
            if boxes := [pose.box_xyxy for pose in estimator.estimate(frame)] if estimator.can_detect else whole:
                views = face_boxes(np.array(boxes), None, *model.settings.framing)
                crops += list(crop(frame, views, model.settings.crop_px))
    if not crops:
        raise InputError(f"The model finds none of its objects in {data}. Calibrate on pictures that show them.")
    return Samples(np.array(_spread(crops, _MOST_CROPS)))


def _frames(data: Path, most: int) -> Iterator[Array]:
    with open_source(data) as source:
        stride = -(-max(source.length or 1, 1) // most)
        yield from (frame.image_bgr for frame in source if frame.index % stride == 0)


def _spread(items: Sequence[_Item], most: int) -> list[_Item]:
    return [items[index] for index in np.unique(np.linspace(0, len(items) - 1, most).astype(int))]
