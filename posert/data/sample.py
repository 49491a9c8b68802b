"""One labelled object in one image."""

import operator
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from posert.arrays import Array
from posert.data.images import read_depth, read_image
from posert.errors import InputError
from posert.geometry.camera import Camera
from posert.geometry.crop import PADDING, Views, crop, face_boxes, with_depth

_HELD_OUT_EVERY = 16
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

    def box_in(self, image: Array) -> Array:
        """Return the box, given the loaded image."""
        return np.array([0.0, 0.0, image.shape[1], image.shape[0]]) if self.box_xyxy is None else self.box_xyxy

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
    samples: Sequence[Sample], size_px: int, padding: float = PADDING, *, rgbd: bool = False
) -> tuple[Array, list[Views]]:
    """Return each sample's crop and its view, reading every image once."""
    found: dict[Sample, tuple[Array, Views]] = {}
    for group in by_frame(samples):
        image = read_image(group[0].image)
        depth_m = group[0].read_depth() if rgbd else None
        if rgbd and (depth_m is None or group[0].camera is None or depth_m.shape != image.shape[:2]):
            raise InputError(f"RGB-D needs intrinsics and a depth image of the same size for {group[0].image}.")
        for sample in group:
            views = face_boxes(sample.box_in(image)[None], sample.camera, padding)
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
