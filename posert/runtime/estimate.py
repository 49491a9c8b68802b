"""What the stages pass forward about one object in one frame."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import cv2

from posert.arrays import Array
from posert.model.model import ObjectModel

RIGHT_DEG, RIGHT_SHARE = 15.0, 0.05
"""A pose with a translation is right within this angle, and with its middle within this share of its distance."""
FOUND_SCORE = 0.5
"""The score of a fit with even odds and no rival."""


class Fit(NamedTuple):
    """How a drawing at some pose compared with the frame."""

    covariance: Array
    """(6, 6) of the middle's position and of a turn about the middle, in the camera frame."""
    visible: float
    used_depth: bool
    log_odds: float
    """That the pose is right."""
    reach_log_odds: float
    """That more steps can make it right."""
    moved_px: float
    """About how far the last step moved the outline, in the drawing's pixels."""
    features: Array
    """What the log odds are weighed from."""
    shown: Array
    """(side, side) how much of each of the drawing's cells shows the object in the frame."""
    cell_rays: Array
    """(3, 3) those cells to rays in the camera."""


@dataclass(eq=False, slots=True)
class Estimate:
    """A pose in the making. Unlike a `Pose`, it places the object's middle, and not its origin."""

    obj: ObjectModel
    rotation: Array
    centre_m: Array | None
    """None without a camera or a shape."""
    box_xyxy: Array
    score: float = 0.0
    presence: float = 0.0
    """The log odds, before any refinement, that the object is there at all."""
    fit: Fit | None = None
    descriptors: Array | None = None
    """What the codebook was searched for, to ask it for other rotations."""
    prior: float = 0.0
    """The log odds that the detector's score adds to the presence."""

    def move(self, change: Array) -> None:
        """Shift the middle and turn about it, by a (6,) change in the camera frame."""
        self.centre_m = self.centre_m + change[:3]
        self.rotation = cv2.Rodrigues(change[3:])[0].dot(self.rotation)

    @property
    def log_odds(self) -> float:
        """That a refined pose is right."""
        assert self.fit is not None
        return self.fit.log_odds

    @property
    def reach_log_odds(self) -> float:
        """That more steps can make a refined pose right."""
        assert self.fit is not None
        return self.fit.reach_log_odds

    @property
    def is_found(self) -> bool:
        """Whether the object is there. Its score can still be low, if another pose fits as well."""
        return self.fit.log_odds >= 0 if self.fit else self.presence > 0
