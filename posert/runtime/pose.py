"""The result."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from posert.arrays import Array
from posert.errors import InputError
from posert.geometry import rotations
from posert.geometry.transforms import checked_transform, turned_covariance


@dataclass(frozen=True, eq=False, slots=True)
class Pose:
    """One object in one frame. Axes are the camera's optical frame: x right, y down, z forward."""

    label: str | None
    """None when a given box shows nothing that the model knows; the other fields then hold the best guess."""
    score: float
    """The chance that the label is right and the rotation close, and with a translation, that it is close too."""
    box_xyxy: Array
    """(4,) pixel edges."""
    rotation: Array
    """(3, 3) object to camera."""
    quaternion_xyzw: Array
    """(4,) the same rotation, with w not negative."""
    translation_m: Array | None
    """(3,) the object's origin; None without a camera or the object's size."""
    covariance: Array | None = None
    """(6, 6) of the origin's x, y and z, and of turns about the camera's x, y and z, as in ROS. None if not refined."""
    visible: float | None = None
    """The share of the object that is in the frame and not hidden. None if not refined."""
    used_depth: bool = False

    @classmethod
    def from_matrix(cls, label: str, camera_from_object: Any) -> Pose:
        """Make a pose to start `PoseEstimator.refine` from, out of a 4 x 4 matrix in metres. It has no score or box."""
        matrix = checked_transform(camera_from_object, "camera_from_object")
        quaternion = rotations.from_exact_matrix(matrix[:3, :3])
        return cls(label, 0.0, np.zeros(4), matrix[:3, :3].copy(), quaternion, matrix[:3, 3].copy())

    @property
    def matrix(self) -> Array | None:
        """(4, 4) object to camera; None without a translation."""
        if self.translation_m is None:
            return None
        matrix = np.eye(4)
        matrix[:3, :3], matrix[:3, 3] = self.rotation, self.translation_m
        return matrix

    def transformed(self, base_from_camera: Any) -> Pose:
        """Return the pose and its covariance in another frame, such as a robot's base. The box stays as it is."""
        matrix = checked_transform(base_from_camera, "base_from_camera")
        if self.translation_m is None:
            raise InputError(f"The pose of {self.label} has no translation. That needs intrinsics and a mesh.")
        turn = matrix[:3, :3]
        rotation = turn.dot(self.rotation)
        return replace(
            self,
            rotation=rotation,
            quaternion_xyzw=rotations.from_exact_matrix(rotation),
            translation_m=turn.dot(self.translation_m) + matrix[:3, 3],
            covariance=None if self.covariance is None else turned_covariance(turn, self.covariance),
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as plain data, ready for JSON."""
        values = {name: getattr(self, name) for name in (*self.__dataclass_fields__, "matrix")}
        return {name: value.tolist() if isinstance(value, np.ndarray) else value for name, value in values.items()}
