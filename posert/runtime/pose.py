"""The result."""

from dataclasses import dataclass
from typing import Any

from posert.arrays import Array


@dataclass(frozen=True, eq=False, slots=True)
class Pose:
    """One object in one frame. Axes are the camera's optical frame: x right, y down, z forward."""

    label: str | None
    """None when a given box shows nothing that the model knows; the other fields then hold the best guess."""
    score: float
    """The chance that the label is right and the rotation close."""
    box_xyxy: Array
    """(4,) pixel edges."""
    rotation: Array
    """(3, 3) object to camera."""
    quaternion_xyzw: Array
    """(4,) the same rotation, with w not negative."""
    translation_m: Array | None
    """(3,) the object's origin; None without a camera or the object's size."""

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as plain data, ready for JSON."""
        return {
            "label": self.label,
            "score": self.score,
            "box_xyxy": self.box_xyxy.tolist(),
            "rotation": self.rotation.tolist(),
            "quaternion_xyzw": self.quaternion_xyzw.tolist(),
            "translation_m": None if self.translation_m is None else self.translation_m.tolist(),
        }
