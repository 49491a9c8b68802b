"""Comparing a pose with its label."""

from pathlib import Path

import numpy as np

from posert.data.sample import Sample
from posert.evaluation.bop_labels import match_objects
from posert.evaluation.metrics import Outcome, mean_distance
from posert.geometry import rotations
from posert.model.model import Model
from posert.runtime.pose import Pose


class Truth:
    """Knows each object's symmetry and size: the data set's where it states them, else the model's."""

    def __init__(self, model: Model, data: Path) -> None:
        self._symmetries = {obj.spec.label: obj.spec.symmetry for obj in model.objects}
        self._points_m = {obj.spec.label: obj.surface[:, :3] for obj in model.objects if obj.surface is not None}
        self._diameters_m = {
            obj.spec.label: float(np.linalg.norm(obj.hull_m[:, None] - obj.hull_m, axis=2).max())
            for obj in model.objects
            if obj.hull_m is not None
        }
        for label, described in match_objects(model, data).values():
            self._symmetries[label], self._diameters_m[label] = described.symmetry, described.diameter_m

    def outcome(self, sample: Sample, pose: Pose | None) -> Outcome:
        """Judge the answer, if any, to a labelled object."""
        assert sample.quaternion_xyzw is not None
        label, true_m = sample.label, sample.translation_m
        if pose is None or pose.label != label:
            can_place = true_m is not None and sample.camera is not None and label in self._points_m
            return Outcome(label, False, is_add_right=False if can_place else None, score=pose.score if pose else 0.0)
        symmetry = self._symmetries[label]
        nearest = symmetry.nearest(pose.quaternion_xyzw, sample.quaternion_xyzw)
        angle_deg = float(rotations.angle_deg(nearest, sample.quaternion_xyzw))
        if pose.translation_m is None or true_m is None:
            return Outcome(label, True, angle_deg, score=pose.score)
        # Turning about a centre that is not the origin moves the origin.
        found_m = pose.translation_m + (pose.rotation - rotations.to_matrix(nearest)) @ symmetry.centre_m
        off_m = float(np.linalg.norm(found_m - true_m))
        poses = (rotations.to_matrix(sample.quaternion_xyzw), true_m), (pose.rotation, pose.translation_m)
        add_m = mean_distance(self._points_m[label], poses, symmetric=len(symmetry.sampled_xyzw) > 1)
        share = off_m / max(float(np.linalg.norm(true_m)), 1e-9)
        return Outcome(label, True, angle_deg, off_m, share, add_m < 0.1 * self._diameters_m[label], pose.score)
