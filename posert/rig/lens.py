"""A camera's intrinsics from views of a board, and whether to trust them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from posert.arrays import Array
from posert.errors import InputError
from posert.geometry.camera import Camera
from posert.rig.board_pose import BoardPose, locate
from posert.rig.boards import View
from posert.rig.views import coverage

_FEWEST_VIEWS, _GOOD_VIEWS = 4, 10
_LEAST_COVERAGE, _GOOD_COVERAGE = 0.2, 0.4
_LEAST_TILT_DEG, _GOOD_TILT_DEG = 5.0, 10.0
_MOST_FOCAL_DOUBT = 0.02
_MOST_ERROR_PX = 1.5
"""In an image up to 1,000 pixels wide, and in proportion beyond."""

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LensFit:
    """A calibration, and the evidence for it."""

    camera: Camera
    used: int
    dropped_px: dict[str, float]
    """The error of each view that was left out."""
    error_px: float
    """Root mean square, over all corners."""
    coverage: float
    tilt_deg: float
    """The root mean square angle between the boards' normals and their mean."""
    fx_deviation_px: float


def calibrate_lens(views: Sequence[View], size_wh: tuple[int, int], lens: str = "plumb_bob") -> LensFit:
    """Fit `plumb_bob`, `rational_polynomial` or `equidistant`. Drop bad views, and refuse a result that is unsafe."""
    kept, dropped = list(views), dict[str, float]()
    while True:
        if len(kept) < _FEWEST_VIEWS:
            raise InputError(f"Only {len(kept)} good views show the board. Take at least {_GOOD_VIEWS}.")
        camera = _fit(kept, size_wh, lens)
        poses = [locate(view, camera) for view in kept]
        errors = np.array([pose.error_px for pose in poses])
        # A bad view spoils the others' errors too, so only the worst go before the next fit.
        is_bad = errors > max(3 * np.median(errors), 0.3, 0.7 * errors.max())
        if not is_bad.any() or len(dropped) > len(views) / 3:
            break
        dropped |= {view.name: float(error) for view, error, bad in zip(kept, errors, is_bad, strict=True) if bad}
        kept = [view for view, bad in zip(kept, is_bad, strict=True) if not bad]
    error_px = float(np.sqrt(np.average(errors**2, weights=[len(view.pixels) for view in kept])))
    normals = np.array([pose.camera_from_board[:3, 2] for pose in poses])
    tilt_deg = float(np.degrees(np.sqrt(normals.var(0).sum())))
    deviation_px = _fx_deviation_px(kept, poses, camera, error_px)
    fit = LensFit(camera, len(kept), dropped, error_px, coverage(kept, size_wh), tilt_deg, deviation_px)
    _check(fit, size_wh)
    return fit


def ros_yaml(camera: Camera, name: str) -> str:
    """Return a calibration as ROS's camera_info_manager reads it."""
    import yaml

    def matrix(values: Any) -> dict[str, Any]:
        rows = np.atleast_2d(values).astype(float)
        return {"rows": rows.shape[0], "cols": rows.shape[1], "data": rows.round(8).ravel().tolist()}

    plain_model = "rational_polynomial" if len(camera.distortion) > 5 else "plumb_bob"
    document = {
        "image_width": camera.width,
        "image_height": camera.height,
        "camera_name": name,
        "camera_matrix": matrix(camera.matrix),
        "distortion_model": "equidistant" if camera.fisheye else plain_model,
        "distortion_coefficients": matrix(camera.distortion or np.zeros(5)),
        "rectification_matrix": matrix(np.eye(3)),
        "projection_matrix": matrix(camera.matrix @ np.eye(3, 4)),
    }
    return yaml.safe_dump(document, sort_keys=False, default_flow_style=None, width=200, allow_unicode=True)


def _fit(views: Sequence[View], size_wh: tuple[int, int], lens: str) -> Camera:
    points = [view.points_m[None].astype(np.float32) for view in views]
    pixels = [view.pixels[None].astype(np.float32) for view in views]

    def fitted(flags: int, count: int) -> Camera:
        calibrate: Any = cv2.fisheye.calibrate if lens == "equidistant" else cv2.calibrateCamera
        _, k, d, *_ = calibrate(points, pixels, size_wh, None, None, flags=flags)
        return Camera(k[0, 0], k[1, 1], k[0, 2], k[1, 2], tuple(d.ravel()[:count]), *size_wh, lens == "equidistant")

    try:
        if lens == "equidistant":
            return fitted(cv2.fisheye.CALIB_RECOMPUTE_EXTRINSIC | cv2.fisheye.CALIB_FIX_SKEW, 4)
        if lens == "rational_polynomial":
            return fitted(cv2.CALIB_RATIONAL_MODEL, 8)
        # Where no view reached the image's corners, a free k3 can fold them back on themselves.
        camera = fitted(0, 5)
        simpler = camera if _reaches_corners(camera, size_wh) else fitted(cv2.CALIB_FIX_K3, 5)
    except (cv2.error, InputError) as error:
        raise InputError(
            f"No {lens} lens fits these views. Show the board at more angles and places, and check --board."
        ) from error
    return simpler if _reaches_corners(simpler, size_wh) else camera


def _reaches_corners(camera: Camera, size_wh: tuple[int, int]) -> bool:
    corners = np.array([[0, 0], [1, 0], [0, 1], [1, 1.0]]) * size_wh
    rays = np.pad(camera.unproject(corners), ((0, 0), (0, 1)), constant_values=1)
    return bool(np.abs(camera.project(rays) - corners).max() < 0.5)


def _fx_deviation_px(views: Sequence[View], poses: Sequence[BoardPose], camera: Camera, error_px: float) -> float:
    """Return the standard deviation of fx, with the matrix and the poses free to change and the distortion held."""
    information = np.zeros((4, 4))
    for view, pose in zip(views, poses, strict=True):
        by_lens = np.zeros((len(view.pixels), 2, 4))
        by_lens[:, [0, 1], [0, 1]] = (view.pixels - [camera.cx, camera.cy]) / [camera.fx, camera.fy]
        by_lens[:, [0, 1], [2, 3]] = 1
        flat: Array = by_lens.reshape(-1, 4)
        beyond_pose = flat - pose.jacobian @ np.linalg.lstsq(pose.jacobian, flat, rcond=None)[0]
        information += beyond_pose.T @ beyond_pose
    return error_px * float(np.sqrt(abs(np.linalg.inv(information + 1e-12 * np.eye(4))[0, 0]) / 2))


def _check(fit: LensFit, size_wh: tuple[int, int]) -> None:
    if not fit.error_px < _MOST_ERROR_PX * max(1, max(size_wh) / 1000):
        raise InputError(
            f"The best lens misses the corners by {fit.error_px:.1f} px. Check that the board is flat and sharp, that "
            "focus and zoom are locked, and that --board is right. For a very wide lens, pass --lens equidistant."
        )
    focal_doubt = fit.fx_deviation_px / fit.camera.fx
    checks = (
        (
            fit.coverage < _LEAST_COVERAGE,
            fit.coverage < _GOOD_COVERAGE,
            f"The views cover too little of the image, {fit.coverage:.0%}, to be trusted near its edges. "
            "Add views with the board at each edge and corner.",
        ),
        (
            fit.tilt_deg < _LEAST_TILT_DEG or focal_doubt > _MOST_FOCAL_DOUBT,
            fit.tilt_deg < _GOOD_TILT_DEG,
            "The views show the board from too few angles for the focal length to be trusted. "
            "Add close views with the board tilted by 30 degrees: left, right, up and down.",
        ),
        (False, fit.used < _GOOD_VIEWS, f"There are only {fit.used} good views. Take {_GOOD_VIEWS} or more."),
    )
    if faults := [text for is_fault, _, text in checks if is_fault]:
        raise InputError(" ".join(faults))
    for _, is_weak, text in checks:
        if is_weak:
            _log.warning("%s", text)
