"""Drawing poses on a frame."""

from collections.abc import Iterable, Mapping
from itertools import combinations, product

import cv2
import numpy as np

from posert.arrays import Array
from posert.geometry.camera import Camera
from posert.runtime.inputs import checked_camera, checked_frame
from posert.runtime.pose import Pose

_CORNERS = np.array(list(product((0, 1), repeat=3)))
_EDGES = np.array([(a, b) for a, b in combinations(range(8), 2) if (a ^ b).bit_count() == 1])
_AXES_BGR = ((60, 60, 255), (60, 220, 60), (255, 130, 40))
_OUTLINE_BGR = (255, 255, 255)


def draw_poses(
    frame_bgr: Array,
    poses: Iterable[Pose],
    camera: Camera | None = None,
    bounds_m: Mapping[str, Array] | None = None,
    caption: str = "",
) -> Array:
    """Return a copy with each pose's label, score and axes: x red, y green, z blue.

    With a camera and an estimator's `bounds_m`, the box is drawn in 3D.
    """
    canvas = checked_frame(frame_bgr).copy()
    camera, weight = checked_camera(camera, canvas), max(round(max(canvas.shape) / 900), 1)
    for pose in poses:
        bounds = (bounds_m or {}).get(pose.label or "")
        corners = None
        if camera is not None and pose.translation_m is not None and bounds is not None:
            ends = np.eye(4, 3, -1) * 0.6 * np.ptp(bounds, axis=0).max()
            corners = np.vstack([ends, bounds[_CORNERS, [0, 1, 2]]]) @ pose.rotation.T + pose.translation_m
        if camera is not None and corners is not None and corners[:, 2].min() > 0:
            pixels = camera.project(corners)
            axes, outline = pixels[:4], pixels[4:][_EDGES]
        else:
            box = pose.box_xyxy.reshape(2, 2)
            axes = box.mean(0) + np.eye(4, 3, -1) @ pose.rotation.T[:, :2] * np.ptp(box, axis=0).max() / 2
            outline = pose.box_xyxy[[0, 1, 2, 1, 2, 3, 0, 3, 0, 1]].reshape(1, 5, 2)
        _lines(canvas, outline, _OUTLINE_BGR, weight)
        for end, colour in enumerate(_AXES_BGR if pose.label else (), 1):
            _lines(canvas, axes[None, [0, end]], colour, 2 * weight)
        left, top = outline.reshape(-1, 2).min(0).clip(0, canvas.shape[1::-1])
        _text(canvas, f"{pose.label or '?'} {pose.score:.2f}", (int(left), max(int(top) - 5, 12 * weight)), weight)
    if caption:
        _text(canvas, caption, (6 * weight, canvas.shape[0] - 8 * weight), weight)
    return canvas


def _lines(canvas: Array, paths: Array, colour: tuple[int, int, int], weight: int) -> None:
    cv2.polylines(canvas, list((paths.clip(-1e5, 1e5) * 16).astype(np.int32)), False, colour, weight, cv2.LINE_AA, 4)


def _text(canvas: Array, text: str, at: tuple[int, int], weight: int) -> None:
    (width, height), below = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, 0.45 * weight, weight)
    canvas[max(at[1] - height - 2, 0) : at[1] + below, max(at[0] - 2, 0) : at[0] + width + 2] //= 3
    cv2.putText(canvas, text, at, cv2.FONT_HERSHEY_SIMPLEX, 0.45 * weight, _OUTLINE_BGR, weight, cv2.LINE_AA)
