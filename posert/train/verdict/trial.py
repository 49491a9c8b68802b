"""Running a model on held-out frames."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from posert.arrays import Array
from posert.geometry import boxes, rotations
from posert.model.model import Model
from posert.onboarding.scoring import RIGHT_DEG as RIGHT_UNREFINED_DEG
from posert.onboarding.scoring import without_held_out
from posert.onboarding.training_object import TrainingObject
from posert.runtime.estimate import RIGHT_DEG, RIGHT_SHARE
from posert.runtime.estimator import PoseEstimator
from posert.runtime.pose import Pose
from posert.train.verdict.frames import OBJECTS_PER_FRAME, Frame, Truth, photographed_frames, rendered_frames

_IOU = 0.5
_EXPORT_S, _FRAME_S = 10.0, 0.35


@dataclass
class Record:
    """How one object did on one kind of picture."""

    obj: TrainingObject
    is_rendered: bool
    found: list[bool] = field(default_factory=list)
    """For each view in which it had to be detected."""
    right: list[bool] = field(default_factory=list)
    """For each view in which it was detected, or its box given."""
    wrong_xyzw: list[tuple[Array, Array]] = field(default_factory=list)
    """The estimated and the true rotation of each pose that was not right."""
    false_finds: int = 0
    searched_frames: int = 0


@dataclass(frozen=True)
class Trial:
    """The test of one training run."""

    objects: Sequence[TrainingObject]
    backgrounds: Sequence[Path]
    """Photographs that training did not use."""
    views: int
    """How many of each object to try."""
    upright: bool = False

    @property
    def expected_s(self) -> float:
        """About how long it takes, with the export before it."""
        rendered = sum(each.mesh is not None for each in self.objects) * self.views
        photographed = sum(min(each.held_out.sum(), self.views) for each in self.objects)
        return float(
            _EXPORT_S + _FRAME_S * (max(rendered / OBJECTS_PER_FRAME, min(rendered, self.views / 2)) + photographed)
        )

    def run(self, model: Model) -> list[Record]:
        """Return a record for each mesh, and for each object that has photographs, given an exported model."""
        unseen = tuple(
            replace(obj, codebook=without_held_out(obj.codebook, each.held_out))
            for obj, each in zip(model.objects, self.objects, strict=True)
        )
        rendered = [Record(each, is_rendered=True) for each in self.objects if each.mesh]
        photographed = [Record(each, is_rendered=False) for each in self.objects if each.photographs]
        rgbd = model.settings.rgbd
        with PoseEstimator(replace(model, objects=unseen), "cpu") as estimator:
            frames = rendered_frames(self.objects, self.backgrounds, self.views, upright=self.upright, rgbd=rgbd)
            _fill(rendered, estimator, frames)
            _fill(photographed, estimator, photographed_frames(self.objects, self.views, rgbd=rgbd))
        return rendered + photographed


def _fill(records: Sequence[Record], estimator: PoseEstimator, frames: Iterable[Frame]) -> None:
    by_label = {record.obj.label: record for record in records}
    detectable = {obj.spec.label for obj in estimator.model.objects if obj.spec.detector_class is not None}
    for image, camera, depth_m, truths, is_whole in frames:
        sought = detectable & by_label.keys() if is_whole else set()
        poses = estimator.estimate(image, camera=camera, depth_m=depth_m) if sought else []
        for label in sought:
            record, own = by_label[label], [truth for truth in truths if truth.label == label]
            finds = [pose for pose in poses if pose.label == label]
            overlaps = boxes.iou(*(np.reshape([e.box_xyxy for e in each], (-1, 4)) for each in (own, finds)))
            matches = boxes.match(overlaps, _IOU)
            record.searched_frames += 1
            record.false_finds += len(finds) - len(matches)
            for row, truth in enumerate(own):
                if truth.counts:
                    record.found.append(row in matches)
                    if row in matches:
                        _add_pose(record, finds[matches[row]], truth)
        if given := [truth for truth in truths if truth.counts and truth.label not in sought]:
            poses = estimator.estimate(image, [t.box_xyxy for t in given], [t.label for t in given], camera, depth_m)
            for pose, truth in zip(poses, given, strict=True):
                _add_pose(by_label[truth.label], pose, truth)


def _add_pose(record: Record, pose: Pose, truth: Truth) -> None:
    """Right means what it does for the score: closer if the pose was refined, and then in position too."""
    mesh, error_deg = record.obj.mesh, record.obj.symmetry.angle_deg(pose.quaternion_xyzw, truth.quaternion_xyzw)
    is_right = error_deg < (RIGHT_UNREFINED_DEG if pose.covariance is None else RIGHT_DEG)
    if mesh and pose.covariance is not None and pose.translation_m is not None and truth.translation_m is not None:
        middle_m = rotations.to_matrix(truth.quaternion_xyzw) @ mesh.centre_m + truth.translation_m
        apart_m = pose.rotation @ mesh.centre_m + pose.translation_m - middle_m
        is_right &= np.linalg.norm(apart_m) < RIGHT_SHARE * np.linalg.norm(middle_m)
    record.right.append(bool(is_right))
    if not is_right:
        record.wrong_xyzw.append((pose.quaternion_xyzw, truth.quaternion_xyzw))
