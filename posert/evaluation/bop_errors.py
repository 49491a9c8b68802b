"""BOP's MSSD and MSPD (Hodan et al. 2020): the furthest that any point is off, in space and in the picture."""

import numpy as np

from posert.arrays import Array
from posert.geometry.camera import Camera

_MSSD_LIMITS = np.arange(1, 11) * 0.05  # of the diameter
_MSPD_LIMITS = np.arange(1, 11) * 5 / 640  # of the frame's width


def largest_distances(
    points_m: Array, symmetries: Array, found: Array, true: Array, camera: Camera
) -> tuple[float, float]:
    """Return MSSD in metres and MSPD in pixels, for two 4 x 4 poses and (s, 4, 4) symmetries."""
    ours, theirs = (
        points_m @ each[..., :3, :3].swapaxes(-1, -2) + each[..., None, :3, 3] for each in (found, true @ symmetries)
    )
    gaps = ours - theirs, camera.project(ours) - camera.project(theirs)
    in_space, in_picture = (float(np.linalg.norm(gap, axis=2).max(1).min()) for gap in gaps)
    return in_space, in_picture


def recalls(mssd_m: float, mspd_px: float, diameter_m: float, width_px: int) -> tuple[float, float]:
    """Return the share of BOP's ten thresholds that each error is under."""
    return float((mssd_m < _MSSD_LIMITS * diameter_m).mean()), float((mspd_px < _MSPD_LIMITS * width_px).mean())
