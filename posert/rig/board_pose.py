"""Where a board is in front of a camera, and small changes of such poses."""

from typing import NamedTuple

import cv2
import numpy as np

from posert.arrays import Array
from posert.geometry import rotations
from posert.geometry.camera import Camera
from posert.rig.boards import View

STEP = 1e-6
"""For derivatives, in metres and radians."""


class BoardPose(NamedTuple):
    """A board's pose in one view."""

    camera_from_board: Array
    error_px: float
    """The root mean square distance between the corners as seen and as projected."""
    jacobian: Array
    """(2n, 6) how the corners' pixels change with a `motion` of the board in its own frame."""


def motion(shift_m_and_rotvec_rad: Array) -> Array:
    """(..., 6) to (..., 4, 4)."""
    matrix = np.tile(np.eye(4), (*shift_m_and_rotvec_rad.shape[:-1], 1, 1))
    matrix[..., :3, :3] = rotations.to_matrix(rotations.from_rotvec(shift_m_and_rotvec_rad[..., 3:]))
    matrix[..., :3, 3] = shift_m_and_rotvec_rad[..., :3]
    return matrix


def motion_of(matrix: Array) -> Array:
    """Undo `motion`."""
    quaternion = rotations.from_matrix(matrix[..., :3, :3])
    quaternion *= np.copysign(1, quaternion[..., 3:])
    half = np.arctan2(np.linalg.norm(quaternion[..., :3], axis=-1, keepdims=True), quaternion[..., 3:])
    return np.concatenate([matrix[..., :3, 3], 2 * quaternion[..., :3] / np.sinc(half / np.pi)], -1)


def locate(view: View, camera: Camera) -> BoardPose:
    """Return the pose that projects the corners closest to where they were seen, through any lens."""
    _, rotvec, shift = cv2.solvePnP(view.points_m, camera.unproject(view.pixels), np.eye(3), np.zeros(5))
    pose = motion(np.append(shift, rotvec))
    nudges, step = motion(np.eye(7, 6, -1) * STEP), np.zeros(6)
    for _ in range(4):
        pose = pose @ motion(step)
        tried = pose @ nudges
        pixels = camera.project(view.points_m @ tried[:, :3, :3].transpose(0, 2, 1) + tried[:, None, :3, 3])
        jacobian, missed = (pixels[1:] - pixels[0]).reshape(6, -1).T / STEP, (view.pixels - pixels[0]).ravel()
        step = np.linalg.lstsq(jacobian, missed, rcond=None)[0]
    return BoardPose(pose, float(np.sqrt(2 * np.mean(missed**2))), jacobian)
