"""What every stage is given."""

from typing import NamedTuple

from posert.arrays import Array
from posert.geometry.camera import Camera


class Observation(NamedTuple):
    """A checked frame, and what else is known of it."""

    frame_bgr: Array
    camera: Camera | None = None
    depth_m: Array | None = None
    """0 where unknown."""
    is_camera_guessed: bool = False
    """Then distances mean nothing outside the stages."""

    @property
    def is_grey(self) -> bool:
        """Whether the frame is a mono camera's."""
        sparse = self.frame_bgr[::16, ::16]
        return bool((sparse[..., 0] == sparse[..., 2]).all())
