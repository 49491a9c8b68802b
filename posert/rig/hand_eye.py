"""Where a camera is, on an arm or beside it, from views of a board and the arm's poses.

Both mountings are one equation, `holder_from_mount @ mount_from_camera @ camera_from_board = holder_from_board`.
The camera's mount is the flange and the board's holder the base, or the other way round.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from posert.arrays import Array
from posert.errors import InputError
from posert.geometry import rotations
from posert.geometry.camera import Camera
from posert.rig.board_pose import STEP, locate, motion, motion_of
from posert.rig.boards import Board, View
from posert.rig.extrinsics import Extrinsics, Mounting

_FEWEST_VIEWS = 5
_LEAST_SWING_DEG = 3.0
_ARM_NOISE = np.repeat([3e-4, np.radians(0.03)], 3)
"""A good arm's error. Only its size beside the camera's matters: the residuals set the scale of both."""
_MOST_RESIDUAL = 0.01
"""As a share of the board's distance."""
_MOST_RESIDUAL_DEG = 1.5
_MOST_DEVIATION_MM, _MOST_DEVIATION_DEG = 5.0, 0.5
_MOST_SCALE_ERROR = 0.005


@dataclass(frozen=True)
class HandEyeFit:
    """Extrinsics, and the evidence for them."""

    extrinsics: Extrinsics
    used: int
    dropped_mm: dict[str, float]
    """The residual of each view that was left out."""
    residual_mm: float
    """Root mean square, between the board's pose as the camera sees it and as the arm has it."""
    residual_deg: float
    deviation_mm: float
    """The standard deviation of the camera's position."""
    deviation_deg: float


class _Solution(NamedTuple):
    mount_from_camera: Array
    is_used: Array
    residuals: Array
    """(n, 6)"""
    covariance: Array
    """(6, 6) of `mount_from_camera`."""
    scale: float
    """The board's size as the arm's moves measure it, over its stated size."""
    scale_deviation: float

    @property
    def residual(self) -> tuple[float, float]:
        return _mm_and_deg(np.mean(self.residuals[self.is_used] ** 2, 0))


def calibrate_hand_eye(
    views: Sequence[View], base_from_flange: Array, camera: Camera, board: Board, mounting: Mounting
) -> HandEyeFit:
    """Take a view for each of (n, 4, 4) arm poses. Drop bad views, and refuse data that cannot fix the answer."""
    if len(views) < _FEWEST_VIEWS:
        raise InputError(f"Only {len(views)} pictures show the board. Take at least {_FEWEST_VIEWS}, and better 15.")
    _check_motion(base_from_flange)
    poses = [locate(view, camera) for view in views]
    seen = np.array([pose.camera_from_board for pose in poses])
    noise = np.array(
        [np.linalg.inv(pose.jacobian.T @ pose.jacobian) * max(pose.error_px, 0.05) ** 2 / 2 for pose in poses]
    )
    seen, noise = _consistent_turns(seen, noise, base_from_flange, board.turns_deg)
    solution = _solve(seen, noise, base_from_flange, mounting)
    most_mm = max(2.0, 1000 * _MOST_RESIDUAL * float(np.median(np.linalg.norm(seen[:, :3, 3], axis=1))))
    residual_mm, residual_deg = solution.residual
    if residual_deg > _MOST_RESIDUAL_DEG or residual_mm > most_mm:
        other: Mounting = "wrist" if mounting == "fixed" else "fixed"
        other_mm, other_deg = _solve(seen, noise, base_from_flange, other).residual
        if other_deg < _MOST_RESIDUAL_DEG and other_mm < most_mm:
            raise InputError(
                f"The poses do not fit a {mounting} camera, but they do fit --mounting {other}. "
                "If the mounting is right, they are inverted: give the flange's pose in the base."
            )
    if residual_deg < _MOST_RESIDUAL_DEG and abs(solution.scale - 1) > max(
        _MOST_SCALE_ERROR, 4 * solution.scale_deviation
    ):
        raise InputError(
            f"By the arm's moves, the squares are {board.square_m * solution.scale * 1000:.4g} mm wide, not "
            f"{board.square_m * 1000:g}. Measure the print for --square-mm. Check the intrinsics and the units."
        )
    if not (residual_deg < _MOST_RESIDUAL_DEG and residual_mm < most_mm):
        raise InputError(
            f"The pictures and the arm's poses disagree by {residual_mm:.1f} mm and {residual_deg:.1f} degrees. Check "
            "that each row has its own picture, what the rotation's columns mean, and that nothing slipped."
        )
    _check_motion(base_from_flange[solution.is_used])
    deviation_mm, deviation_deg = _mm_and_deg(np.diag(solution.covariance))
    if deviation_mm > _MOST_DEVIATION_MM or deviation_deg > _MOST_DEVIATION_DEG:
        raise InputError(
            f"These motions fix the camera only to {deviation_mm:.1f} mm and {deviation_deg:.2f} degrees. "
            "Add poses that turn the flange further, about all three axes, with the board close to the camera."
        )
    missed_mm = np.linalg.norm(solution.residuals[:, :3], axis=1) * 1000
    dropped = {view.name: float(missed_mm[index]) for index, view in enumerate(views) if not solution.is_used[index]}
    extrinsics, used = Extrinsics(mounting, solution.mount_from_camera), int(solution.is_used.sum())
    return HandEyeFit(extrinsics, used, dropped, residual_mm, residual_deg, deviation_mm, deviation_deg)


def _mm_and_deg(variances: Array) -> tuple[float, float]:
    return float(1000 * np.sqrt(variances[:3].sum())), float(np.degrees(np.sqrt(variances[3:].sum())))


def _check_motion(base_from_flange: Array) -> None:
    """Along an axis of the flange that never swings, an offset of the camera looks the same as one of the board."""
    steadiness = np.linalg.svd(base_from_flange[:, :3, :3].mean(0), compute_uv=False)
    least_deg, _, most_deg = np.degrees(np.arccos(steadiness.clip(0, 1)))
    if least_deg < _LEAST_SWING_DEG:
        found = "hardly turns" if most_deg < 2 * _LEAST_SWING_DEG else "turns about only one axis"
        raise InputError(
            f"The flange {found} between these poses, so they cannot fix the camera's position. "
            "Add poses that turn it by 20 degrees or more, each way, about at least two axes."
        )


def _consistent_turns(
    seen: Array, noise: Array, base_from_flange: Array, turns_deg: Sequence[int]
) -> tuple[Array, Array]:
    """Undo a checkerboard's half and quarter turns: between any two views, it turns as far as the arm does."""
    turns = motion(np.outer(np.radians(turns_deg), np.eye(6)[5]))
    options = rotations.from_matrix((seen[:, None] @ turns)[..., :3, :3])
    arm = rotations.from_matrix(base_from_flange[:, :3, :3])
    arm_deg, views = rotations.angle_deg(arm[:, None], arm), np.arange(len(seen))

    def mismatch(choice: Array, to: Array) -> Array:
        board_deg = rotations.angle_deg(options[:, :, None], options[to, choice[to]])
        summed: Array = np.minimum(np.abs(board_deg - arm_deg[:, None, to]), 10).sum(-1)
        return summed

    # Each view in turn is taken as right, since any one of them may be a bad one.
    choices = [mismatch(0 * views, views[[first]]).argmin(1) for first in views[:8]]
    choices = [mismatch(choice, views).argmin(1) for choice in choices]
    chosen = turns[min(choices, key=lambda choice: mismatch(choice, views)[views, choice].sum())]
    both = np.zeros((len(seen), 6, 6))
    both[:, :3, :3] = both[:, 3:, 3:] = chosen[:, :3, :3]
    return seen @ chosen, both.transpose(0, 2, 1) @ noise @ both


def _solve(seen: Array, noise: Array, base_from_flange: Array, mounting: Mounting) -> _Solution:
    """Minimise the residuals by Gauss-Newton, each weighed by the noise of its picture and of the arm."""

    def holder_from_mount(arm: Array) -> Array:
        return arm if mounting == "wrist" else np.linalg.inv(arm)

    def residuals(change: Array, arm: Array = base_from_flange) -> Array:
        scaled = seen.copy()
        scaled[:, :3, 3] *= 1 + change[12]
        placed = holder_from_mount(arm) @ mount_from_camera @ motion(change[:6]) @ scaled
        return motion_of(np.linalg.inv(placed) @ holder_from_board @ motion(change[6:12]))

    mount_from_camera, holder_from_board = _closed_form(holder_from_mount(base_from_flange), seen)
    still, is_used = np.zeros(13), np.ones(len(seen), bool)
    for round_ in range(20):
        now = residuals(still)
        by_arm = np.stack([residuals(still, base_from_flange @ nudge) - now for nudge in motion(np.eye(6) * STEP)], -1)
        by_arm *= _ARM_NOISE / STEP
        whiten = np.linalg.inv(np.linalg.cholesky(noise + by_arm @ by_arm.transpose(0, 2, 1)))
        jacobian = whiten @ np.stack([residuals(nudge) - now for nudge in np.eye(13) * STEP], -1) / STEP
        white = (whiten @ now[..., None])[..., 0]
        sizes = np.linalg.norm(white, axis=1)
        typical = max(float(np.median(sizes)), 2.0)
        if round_ < 15:  # Cauchy's weights first let the good views pull the answer away from the bad ones
            weights = 1 / np.sqrt(1 + (sizes / typical) ** 2)
            is_used = sizes <= max(4 * typical, np.sort(sizes)[_FEWEST_VIEWS - 1])
        else:
            weights = is_used * 1.0
        rows, missed = (jacobian * weights[:, None, None]).reshape(-1, 13), (white * weights[:, None]).ravel()
        step = np.linalg.lstsq(rows[:, :12], -missed, rcond=None)[0]
        mount_from_camera, holder_from_board = (
            mount_from_camera @ motion(step[:6]),
            holder_from_board @ motion(step[6:]),
        )
    freedom, information = 6 * is_used.sum() - 12, rows.T @ rows
    covariance = np.linalg.pinv(information[:12, :12])[:6, :6] * (missed @ missed) / freedom
    with_scale = np.linalg.lstsq(rows, -missed, rcond=None)[0]
    variance = np.sum((rows @ with_scale + missed) ** 2) / (freedom - 1)
    scale_deviation = np.sqrt(variance * np.linalg.inv(information + 1e-9 * np.eye(13))[12, 12])
    return _Solution(mount_from_camera, is_used, now, covariance, 1 + with_scale[12], float(scale_deviation))


def _closed_form(holder_from_mount: Array, seen: Array) -> tuple[Array, Array]:
    """Return `mount_from_camera` and `holder_from_board` by Shah's method: rotations first, then translations."""
    arm, board = holder_from_mount[:, :3, :3], seen[:, :3, :3]
    left, _, right = np.linalg.svd(np.einsum("nij,nkl->iljk", arm, board).reshape(9, 9))
    pair = np.array([right[0], left[:, 0]]).reshape(2, 3, 3)
    both = np.tile(np.eye(4), (2, 1, 1))
    both[:, :3, :3] = rotations.to_matrix(rotations.from_matrix(pair * np.sign(np.linalg.det(pair[0]))))
    system = np.concatenate([arm, np.broadcast_to(-np.eye(3), arm.shape)], 2).reshape(-1, 6)
    placed = (holder_from_mount @ both[0] @ seen)[:, :3, 3]
    both[:, :3, 3] = np.linalg.lstsq(system, -placed.ravel(), rcond=None)[0].reshape(2, 3)
    return both[0], both[1]
