"""What every stage is given."""

from typing import NamedTuple

import numpy as np

from posert.arrays import Array
from posert.backends.cuda.gpu_frame import GpuFrame
from posert.geometry.camera import Camera

Frame = Array | GpuFrame


class Observation(NamedTuple):
    """A checked frame, and what else is known of it."""

    frame_bgr: Frame
    """It may be on a GPU, so the host reads `pixels_bgr`."""
    camera: Camera | None = None
    depth_m: Array | None = None
    """0 where unknown."""
    is_camera_guessed: bool = False
    """Then distances mean nothing outside the stages."""

    @property
    def pixels_bgr(self) -> Array:
        """The frame on the host. One that is on a GPU is downloaded, once."""
        return np.asarray(self.frame_bgr)

    @property
    def is_grey(self) -> bool:
        """Whether the frame is a mono camera's."""
        if isinstance(self.frame_bgr, GpuFrame) and self.frame_bgr.shows_colour():
            return False
        sparse = self.pixels_bgr[::16, ::16]
        return bool((sparse[..., 0] == sparse[..., 2]).all())
