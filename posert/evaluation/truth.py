"""Comparing a pose with its label."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from posert.arrays import Array
from posert.data.sample import Sample
from posert.evaluation.bop_errors import largest_distances, recalls
from posert.evaluation.bop_labels import Match
from posert.evaluation.metrics import Outcome, mean_distance
from posert.geometry import rotations
from posert.geometry.symmetry import Symmetry
from posert.model.model import Model, ObjectModel
from posert.onboarding.scoring import RIGHT_DEG as ROTATION_ONLY_DEG
from posert.render.shape import Shape
from posert.runtime.estimate import RIGHT_DEG, RIGHT_SHARE
from posert.runtime.pose import Pose
from posert.runtime.predict.viewpoint import CLOSE_DEG

_ADD_POINTS = 1500


@dataclass(frozen=True)
class _Reference:
    """What an object is judged by, in the model's frame."""

    symmetry: Symmetry
    shape: Shape | None
    diameter_m: float
    transforms: Array
    """(s, 4, 4) its symmetries."""


class Truth:
    """Knows each object's symmetry and size: the data set's where it states them, else the model's."""

    def __init__(self, model: Model, matches: Mapping[str, Match]) -> None:
        by_label = {match.label: match for match in matches.values()}
        self._references = {obj.spec.label: _reference(obj, by_label.get(obj.spec.label)) for obj in model.objects}
        self._right_deg = CLOSE_DEG if model.settings.family == "viewpoint" else ROTATION_ONLY_DEG

    def outcome(self, sample: Sample, pose: Pose | None, width_px: int) -> Outcome:
        """Judge the answer, if any, to a labelled object."""
        assert sample.quaternion_xyzw is not None
        label, true_m, reference = sample.label, sample.translation_m, self._references[sample.label]
        can_place = true_m is not None and sample.camera is not None and reference.shape is not None
        if pose is None or pose.label != label:
            missed = Outcome(label, False, score=pose.score if pose else 0.0)
            return missed._replace(is_add_right=False, mssd_recall=0.0, mspd_recall=0.0) if can_place else missed
        nearest = reference.symmetry.nearest(pose.quaternion_xyzw, sample.quaternion_xyzw)
        angle_deg = float(rotations.angle_deg(nearest, sample.quaternion_xyzw))
        if pose.matrix is None or true_m is None or reference.shape is None or sample.camera is None:
            return Outcome(label, True, angle_deg, score=pose.score, is_right=angle_deg < self._right_deg)
        shape, true, turned = reference.shape, np.eye(4), rotations.to_matrix(nearest)
        true[:3, :3], true[:3, 3] = rotations.to_matrix(sample.quaternion_xyzw), true_m
        # Turning about a centre of symmetry moves every other point.
        found_m = pose.matrix[:3, 3] + (pose.rotation - turned) @ reference.symmetry.centre_m + turned @ shape.centre_m
        middle_m = true_m + true[:3, :3] @ shape.centre_m
        off_m = float(np.linalg.norm(found_m - middle_m))
        share = off_m / max(float(np.linalg.norm(middle_m)), 1e-9)
        points_m = shape.points_m[:: len(shape.points_m) // _ADD_POINTS + 1]
        poses = (true[:3, :3], true_m), (pose.rotation, pose.matrix[:3, 3])
        add_m = mean_distance(points_m, poses, symmetric=len(reference.transforms) > 1)
        distances = largest_distances(shape.hull_m, reference.transforms, pose.matrix, true, sample.camera)
        is_right = angle_deg < RIGHT_DEG and share < RIGHT_SHARE
        is_add_right = add_m < 0.1 * reference.diameter_m
        return Outcome(
            label,
            True,
            angle_deg,
            off_m,
            share,
            is_add_right,
            pose.score,
            is_right,
            *recalls(*distances, reference.diameter_m, width_px),
        )


def _reference(obj: ObjectModel, match: Match | None) -> _Reference:
    if match is not None and match.described is not None:
        theirs, shift = match.described, np.eye(4)
        shift[:3, 3] = 0 if match.shift_m is None else match.shift_m
        symmetry = replace(theirs.symmetry, centre_m=tuple(theirs.symmetry.centre_m - shift[:3, 3]))
        return _Reference(
            symmetry, obj.shape, theirs.diameter_m, np.linalg.inv(shift) @ theirs.symmetry_transforms @ shift
        )
    symmetry, hull_m = obj.spec.symmetry, obj.shape.hull_m if obj.shape else np.zeros((1, 3))
    transforms = np.tile(np.eye(4), (len(symmetry.sampled_xyzw), 1, 1))
    transforms[:, :3, :3] = rotations.to_matrix(symmetry.sampled_xyzw)
    transforms[:, :3, 3] = symmetry.centre_m - transforms[:, :3, :3] @ symmetry.centre_m
    return _Reference(symmetry, obj.shape, float(np.linalg.norm(hull_m[:, None] - hull_m, axis=2).max()), transforms)
