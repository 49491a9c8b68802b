"""One labelled object in one image."""

import operator
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from posert.arrays import Array
from posert.data.images import read_depth, read_image, resized_depth
from posert.errors import InputError
from posert.geometry import rotations
from posert.geometry.boxes import around
from posert.geometry.camera import Camera
from posert.geometry.crop import PADDING, Views, crop, face_boxes, with_depth

_HELD_OUT_EVERY = 16
_SMALLEST_FRAME_PX = 200
_NARROWEST_FRAME = 0.4  # its longer side over the focal length: about 23 degrees
_COMPARISONS = {
    ">=": operator.ge,
    "<=": operator.le,
    "!=": operator.ne,
    "=": operator.eq,
    ">": operator.gt,
    "<": operator.lt,
}


@dataclass(frozen=True, eq=False)
class Sample:
    """A row of a data set. With no box, the object fills the image."""

    image: Path
    label: str
    box_xyxy: Array | None = None
    quaternion_xyzw: Array | None = None
    translation_m: Array | None = None
    camera: Camera | None = None
    depth: Path | None = None
    depth_unit_m: float = 0.001
    columns: Mapping[str, str] = field(default_factory=dict)

    def lacks_box(self, image: Array) -> bool:
        """Say whether the row only brings depth to a camera's whole frame, which its object will not fill."""
        if self.box_xyxy is not None or self.depth is None or min(image.shape[:2]) < _SMALLEST_FRAME_PX:
            return False
        return self.camera is None or bool(max(image.shape[:2]) > _NARROWEST_FRAME * self.camera.fx)

    def box_in(self, image: Array) -> Array:
        """Return the box, given the loaded image."""
        if self.lacks_box(image):
            raise InputError(
                f"The row for {self.image} has depth and no box, and the image is a whole frame. Give xmin ymin xmax "
                f"ymax: 0 0 {image.shape[1]} {image.shape[0]} if the object does fill it."
            )
        return np.array([0.0, 0.0, image.shape[1], image.shape[0]]) if self.box_xyxy is None else self.box_xyxy

    def outline(self, points_m: Array) -> Array:
        """Return where points of the object lie at its true pose, as boxes count pixels. Those behind are left out."""
        assert self.camera is not None and self.quaternion_xyzw is not None and self.translation_m is not None
        placed = points_m @ rotations.to_matrix(self.quaternion_xyzw).T + self.translation_m
        ahead = placed[placed[:, 2] > 1e-3]
        return self.camera.project(ahead) + 0.5 if len(ahead) else np.empty((0, 2))

    def boxed_by(self, hull_m: Array | None) -> "Sample":
        """Return a row that has depth and no box with the box of its true pose, if it gives enough to find that."""
        if self.box_xyxy is not None or self.depth is None or hull_m is None:
            return self
        if self.camera is None or self.translation_m is None or not len(pixels := self.outline(hull_m)):
            return self
        return replace(self, box_xyxy=around(pixels))

    def read_depth(self) -> Array | None:
        """Return the aligned depth image in metres, if there is one."""
        return read_depth(self.depth, self.depth_unit_m) if self.depth else None


def is_held_out(count: int) -> Array:
    """Mark which of an object's views are kept out of training, to measure and calibrate on."""
    marks: Array = np.arange(count) % _HELD_OUT_EVERY == _HELD_OUT_EVERY // 2
    return marks


def by_frame(samples: Iterable[Sample]) -> list[list[Sample]]:
    """Group samples that share an image, a camera and a depth image, in order of first appearance."""
    groups = defaultdict(list)
    for sample in samples:
        groups[sample.image, sample.camera, sample.depth].append(sample)
    return list(groups.values())


def crop_samples(
    samples: Sequence[Sample], size_px: int, padding: float = PADDING, stretch: float = 0.0, *, rgbd: bool = False
) -> tuple[Array, list[Views]]:
    """Return each sample's crop and its view, reading every image once."""
    found: dict[Sample, tuple[Array, Views]] = {}
    for group in by_frame(samples):
        image = read_image(group[0].image)
        depth_m = group[0].read_depth() if rgbd else None
        if rgbd and (depth_m is None or group[0].camera is None):
            raise InputError(f"RGB-D needs intrinsics and a depth image for {group[0].image}.")
        depth_m = None if depth_m is None else resized_depth(depth_m, image.shape[:2], str(group[0].depth))
        for sample in group:
            views = face_boxes(sample.box_in(image)[None], sample.camera, padding, stretch)
            crops = crop(image, views, size_px)
            found[sample] = (crops if depth_m is None else with_depth(crops, depth_m, views))[0], views
    return np.stack([found[sample][0] for sample in samples]), [found[sample][1] for sample in samples]


def select(samples: list[Sample], conditions: Sequence[str]) -> list[Sample]:
    """Keep the samples that meet every condition, such as `easy=1` or `visible>=0.7`."""
    for condition in conditions:
        parts = re.fullmatch(r"\s*(.+?)\s*(>=|<=|!=|=|>|<)=?\s*(.*?)\s*", condition)
        known = sorted({name for sample in samples for name in sample.columns})
        if not parts or parts[1].lower() not in known:
            raise InputError(f"Cannot filter on {condition!r}. Write COLUMN=VALUE, with one of: {', '.join(known)}.")
        samples = [s for s in samples if _holds(s.columns.get(parts[1].lower(), ""), parts[2], parts[3])]
        if not samples:
            raise InputError(f"No row has {condition}.")
    return samples


def _holds(cell: str, comparison: str, wanted: str) -> bool:
    try:
        return bool(_COMPARISONS[comparison](float(cell.replace(",", ".")), float(wanted)))
    except ValueError:
        return comparison in ("=", "!=") and bool(_COMPARISONS[comparison](cell, wanted))
