"""A frame, with when and from where it was taken."""

from __future__ import annotations

from typing import Literal, NamedTuple

from posert.arrays import Array
from posert.runtime.observation import Observation

SearchTiming = Literal["inline", "background", "collect"]
"""A frame waits for its own search, leaves searching to the other thread, or takes in what that thread has done."""


class Capture(NamedTuple):
    """What the tracker knows of one frame."""

    observation: Observation
    time_s: float
    base_from_camera: Array | None
    """None if the camera's frame is the base frame."""

    def kept(self) -> Capture:
        """Return a copy that outlasts the call, since the caller may reuse its buffers."""
        frame_bgr, depth_m = self.observation.frame_bgr, self.observation.depth_m
        copied = self.observation._replace(
            frame_bgr=frame_bgr.copy(), depth_m=None if depth_m is None else depth_m.copy()
        )
        return self._replace(observation=copied)
