"""Where a camera is mounted, and the file that says so."""

from __future__ import annotations

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np

from posert.arrays import Array
from posert.errors import InputError
from posert.geometry import rotations
from posert.geometry.calibration_formats import numbers_in, read_document
from posert.geometry.transforms import checked_transform

Mounting = Literal["fixed", "wrist"]
KEYS: dict[Mounting, str] = {"fixed": "base_from_camera", "wrist": "flange_from_camera"}
_FURTHEST_M: dict[Mounting, float] = {"fixed": 30, "wrist": 3}


@dataclass(frozen=True, eq=False)
class Extrinsics:
    """The pose of a camera's optical frame: in the robot's base if it is fixed, or in the flange if on the wrist."""

    mounting: Mounting
    mount_from_camera: Array
    """(4, 4) in metres."""

    def __post_init__(self) -> None:
        if self.mounting not in KEYS:
            raise InputError(f"The mounting must be fixed or wrist; got {self.mounting!r}.")
        matrix = checked_transform(self.mount_from_camera, KEYS[self.mounting])
        if (distance_m := np.linalg.norm(matrix[:3, 3])) > _FURTHEST_M[self.mounting]:
            raise InputError(f"{KEYS[self.mounting]} puts the camera {distance_m:.0f} m away. Give it in metres.")
        matrix.flags.writeable = False
        object.__setattr__(self, "mount_from_camera", matrix)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Extrinsics:
        """Read YAML, JSON or .npz with `base_from_camera` or `flange_from_camera`.

        Either is a 4 x 4 matrix, or holds `translation_m` and `quaternion_xyzw`.
        """
        document = read_document(Path(path))
        found = [mounting for mounting, key in KEYS.items() if isinstance(document, dict) and key in document]
        if len(found) != 1:
            raise InputError(
                f"{path} must have either base_from_camera, for a fixed camera, or flange_from_camera, for one on the "
                "wrist: a 4 x 4 matrix in metres. `pose-calibrate hand-eye` writes such a file."
            )
        try:
            return cls(found[0], _matrix(document[KEYS[found[0]]], KEYS[found[0]]))
        except (InputError, RecursionError) as error:
            raise InputError(f"{path}: {error}") from error

    def to_yaml(self) -> str:
        """Return the text of a file that `load` reads."""
        rows = (", ".join(f"{value:12.9f}" for value in row) for row in self.mount_from_camera)
        return f"{KEYS[self.mounting]}:  # metres\n" + "".join(f"  - [{row}]\n" for row in rows)

    def base_from_camera(self, base_from_flange: Any = None) -> Array:
        """Return the camera's 4 x 4 pose in the base. A wrist camera needs the arm's pose when the frame was taken."""
        if self.mounting == "fixed":
            return self.mount_from_camera
        if base_from_flange is None:
            raise InputError(
                "These extrinsics are of a camera on the wrist, so its place in the base frame changes with the arm. "
                "From Python, call base_from_camera(base_from_flange) for each frame, or use pose-ros --base-frame."
            )
        placed: Array = checked_transform(base_from_flange, "base_from_flange").dot(self.mount_from_camera)
        return placed


def _matrix(value: Any, key: str) -> Array:
    if len(numbers := numbers_in(value) or []) == 16:
        return np.reshape(numbers, (4, 4))
    parts = value if isinstance(value, dict) else {}
    translation, quaternion = (numbers_in(parts.get(name)) or [] for name in ("translation_m", "quaternion_xyzw"))
    if len(translation) != 3 or len(quaternion) != 4 or not abs(np.linalg.norm(quaternion) - 1) < 0.02:
        raise InputError(f"{key} must be a 4 x 4 matrix, or hold translation_m and a unit quaternion_xyzw.")
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = rotations.to_matrix(rotations.normalise(np.array(quaternion))), translation
    return matrix
