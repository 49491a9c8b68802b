"""Boxes from a labels CSV, for still images."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from posert.data.labels import read_labels
from posert.data.sample import Sample, by_frame
from posert.errors import InputError
from posert.geometry.camera import Camera
from posert.runtime.estimator import PoseEstimator
from posert.runtime.pose import Pose
from posert.sources.frames import Frame

_log = logging.getLogger(__name__)


class GivenBoxes:
    """Finds each image's rows by its path, wherever the CSV and the command were run from."""

    def __init__(self, path: Path, images: Sequence[Path], labels: Sequence[str]) -> None:
        self._rows: dict[Path, list[Sample]] = defaultdict(list)
        for sample in read_labels(path, need_poses=False):
            self._rows[sample.image.resolve()].append(sample)
        used = [row for image in images for row in self._rows.get(image.resolve(), ())]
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

    def estimate(
        self, estimator: PoseEstimator, frame: Frame, camera: Camera | None
    ) -> tuple[list[Pose], Camera | None]:
        """Return one pose per row, in order, and the camera used. A row's own intrinsics come first."""
        rows, image = self._rows.get(Path(frame.source).resolve(), []), frame.image_bgr
        poses: dict[Sample, Pose] = {}
        for group in by_frame(rows):
            own = group[0].camera or camera
            boxes, labels = [row.box_in(image) for row in group], [row.label or None for row in group]
            poses.update(
                zip(
                    group,
                    estimator.estimate(image, boxes, labels, own, group[0].read_depth() if own else None),
                    strict=True,
                )
            )
        return [poses[row] for row in rows], (rows[0].camera if rows else None) or camera
