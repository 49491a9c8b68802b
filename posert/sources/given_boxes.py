"""Boxes from a labels CSV, for still images."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from posert.data.labels import read_labels
from posert.data.sample import Sample, by_frame
from posert.errors import InputError
from posert.runtime.estimator import PoseEstimator
from posert.runtime.pose import Pose
from posert.sources.frames import Frame
from posert.sources.stills import with_depth

_log = logging.getLogger(__name__)


class GivenBoxes:
    """Finds each image's rows by its path, wherever the CSV and the command were run from."""

    def __init__(
        self, path: Path, images: Sequence[Path], labels: Sequence[str], depth: bool, depth_unit_m: float | None
    ) -> None:
        self._path, self._uses_depth, self._depth_unit_m = path, depth, depth_unit_m
        self._rows: dict[Path, list[Sample]] = defaultdict(list)
        for sample in read_labels(path, need_poses=False):
            self._rows[sample.image.resolve()].append(sample)
        self.paths = {each for rows in self._rows.values() for row in rows for each in (row.image, row.depth) if each}
        used = [row for image in images for row in self._rows.get(image.resolve(), ())]
        self.has_camera = any(row.camera for row in used)
        if unknown := sorted({row.label for row in used} - {"", *labels}):
            raise InputError(
                f"{path} has labels that the model lacks: {', '.join(unknown)}. It knows {', '.join(labels)}."
            )
        if self._rows and not used:
            example = next(iter(self._rows))
            if not any(image.exists() for image in self._rows):
                raise InputError(
                    f"{path} names no image that exists, such as {example}. Its paths are relative to itself."
                )
            _log.warning("%s has no row for any of these images. It names others, such as %s", path, example)

    def complete(self, frame: Frame) -> tuple[Frame, list[Sample]]:
        """Return the frame with its rows' depth and intrinsics, which come before any other, and those rows."""
        rows = [
            replace(row, camera=row.camera and frame.oriented(row.camera))
            for row in self._rows.get(Path(frame.source).resolve(), [])
        ]
        depths = {row.depth.resolve(): row for row in rows if row.depth and self._uses_depth}
        if len(depths) > 1:
            raise InputError(f"{self._path} gives {frame.source} {len(depths)} depth images. A frame has only one.")
        for path, row in depths.items():
            frame = with_depth(frame, path, self._depth_unit_m or row.depth_unit_m)
        return frame._replace(camera=frame.camera or next((row.camera for row in rows if row.camera), None)), rows

    def estimate(self, estimator: PoseEstimator, frame: Frame, rows: Sequence[Sample]) -> list[Pose]:
        """Return the rows' poses in order: one for each box, and for a row with none, whatever is found."""
        poses: dict[Sample, list[Pose]] = {}
        for group in by_frame(rows):
            camera = group[0].camera or frame.camera
            seen = frame._replace(camera=camera, depth_m=frame.depth_m if camera else None)
            poses |= self._detected(estimator, seen, [row for row in group if row.box_xyxy is None])
            rest = [row for row in group if row not in poses]
            boxes, labels = [row.box_in(seen.image_bgr) for row in rest], [row.label or None for row in rest]
            given = estimator.estimate(seen.image_bgr, boxes, labels, camera, seen.depth_m)
            poses |= {row: [pose] for row, pose in zip(rest, given, strict=True)}
        return [pose for row in rows for pose in poses[row]]

    def _detected(self, estimator: PoseEstimator, frame: Frame, rows: list[Sample]) -> dict[Sample, list[Pose]]:
        """Search for rows that have no box. One that is left out is a crop, whose object fills the image."""
        is_scene = frame.depth_m is not None  # such a row is there to name the depth
        if not rows or not estimator.can_detect:
            return {}
        found = estimator.estimate(frame.image_bgr, camera=frame.camera, depth_m=frame.depth_m)
        filled_wh = np.array(frame.image_bgr.shape[1::-1]) * 0.75
        found = [pose for pose in found if is_scene or (pose.box_xyxy[2:] - pose.box_xyxy[:2] < filled_wh).all()]
        poses = {}
        for row in sorted(rows, key=lambda row: not row.label):
            own = [pose for pose in found if pose.label == row.label][:1] if row.label else found
            found = [pose for pose in found if pose not in own]
            if own or is_scene:
                poses[row] = own
        return poses
