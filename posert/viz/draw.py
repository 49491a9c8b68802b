"""Drawing poses on a frame."""

from collections.abc import Iterable, Mapping
from itertools import combinations, product

import cv2
import numpy as np

from posert.arrays import Array
from posert.geometry.camera import Camera
from posert.render.facing import face_object
from posert.render.shape import Shape
from posert.runtime.inputs import checked_camera, checked_frame
from posert.runtime.pose import Pose
from posert.runtime.refine.pairs import PAIR_PX
from posert.runtime.track.tracker import Track

_CORNERS = np.array(list(product((0, 1), repeat=3)))
_EDGES = np.array([(a, b) for a, b in combinations(range(8), 2) if (a ^ b).bit_count() == 1])
_AXES_BGR = ((60, 60, 255), (60, 220, 60), (255, 130, 40))
_OUTLINE_BGR = (255, 255, 255)
_FINER = 4


def draw_poses(
    frame_bgr: Array,
    poses: Iterable[Pose],
    camera: Camera | None = None,
    bounds_m: Mapping[str, Array] | None = None,
    caption: str = "",
    *,
    shapes: Mapping[str, Shape] | None = None,
) -> Array:
    """Return a copy with each pose's label, score and axes: x red, y green, z blue.

    With a camera and an estimator's `bounds_m`, the box is drawn in 3D; with its `shapes`, the outline instead.
    """
    return _annotated(frame_bgr, [("", pose) for pose in poses], camera, bounds_m or {}, shapes or {}, caption)


def draw_tracks(
    frame_bgr: Array,
    tracks: Iterable[Track],
    camera: Camera | None = None,
    shapes: Mapping[str, Shape] | None = None,
    caption: str = "",
) -> Array:
    """Return a copy with each tracked object's id, label, score and axes. Lost tracks are not drawn.

    With a camera and an estimator's `shapes`, each object is outlined where its pose puts it.
    """
    named = [(f"#{track.id} ", track.pose) for track in tracks if track.state == "tracked"]
    return _annotated(frame_bgr, named, camera, {}, shapes or {}, caption)


def _annotated(
    frame_bgr: Array,
    named: Iterable[tuple[str, Pose]],
    camera: Camera | None,
    bounds_m: Mapping[str, Array],
    shapes: Mapping[str, Shape],
    caption: str,
) -> Array:
    canvas = checked_frame(frame_bgr).copy()
    camera, weight = checked_camera(camera, canvas), max(round(max(canvas.shape) / 900), 1)
    for name, pose in named:
        shape = shapes.get(pose.label or "")
        bounds, corners = shape.bounds_m if shape else bounds_m.get(pose.label or ""), None
        if pose.translation_m is not None and bounds is not None:
            ends = np.eye(4, 3, -1) * 0.6 * np.ptp(bounds, axis=0).max()
            corners = np.vstack([ends, bounds[_CORNERS, [0, 1, 2]]]) @ pose.rotation.T + pose.translation_m
        if camera is not None and corners is not None and corners[:, 2].min() > 0:
            pixels = camera.project(corners)
            axes, outline = pixels[:4], (_outline(shape, pose, camera) if shape else []) or list(pixels[4:][_EDGES])
        else:
            box = pose.box_xyxy.reshape(2, 2)
            axes = box.mean(0) + np.eye(4, 3, -1) @ pose.rotation.T[:, :2] * np.ptp(box, axis=0).max() / 2
            outline = [pose.box_xyxy[[0, 1, 2, 1, 2, 3, 0, 3, 0, 1]].reshape(5, 2)]
        _lines(canvas, outline, _OUTLINE_BGR, weight)
        for end, colour in enumerate(_AXES_BGR if pose.label else (), 1):
            _lines(canvas, [axes[[0, end]]], colour, 2 * weight)
        left, top = np.vstack(outline).min(0).clip(0, canvas.shape[1::-1])
        _text(
            canvas, f"{name}{pose.label or '?'} {pose.score:.2f}", (int(left), max(int(top) - 5, 12 * weight)), weight
        )
    if caption:
        _text(canvas, caption, (6 * weight, canvas.shape[0] - 8 * weight), weight)
    return canvas


def _outline(shape: Shape, pose: Pose, camera: Camera) -> list[Array]:
    """Return the closed paths, in the frame's pixels, around what the refiner draws at a pose."""
    view = face_object(shape, pose.rotation, pose.rotation.dot(shape.centre_m) + pose.translation_m, PAIR_PX)
    if view is None:
        return []
    # A contour runs through the middles of the outermost pixels, so it is traced on a finer copy.
    covered = cv2.resize(view.drawing.paint[..., 3], None, fx=_FINER, fy=_FINER) > 127
    contours = cv2.findContours(covered.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
    paths = [(np.vstack([each[::6, 0], each[0]]) + 0.5) / _FINER - 0.5 for each in contours if len(each) > 12 * _FINER]
    return [camera.project(path.dot(view.rays.T[:2]) + view.rays[:, 2]) for path in paths]


def _lines(canvas: Array, paths: Iterable[Array], colour: tuple[int, int, int], weight: int) -> None:
    sixteenths = [(path.clip(-1e5, 1e5) * 16).astype(np.int32) for path in paths]
    cv2.polylines(canvas, sixteenths, False, colour, weight, cv2.LINE_AA, 4)


def _text(canvas: Array, text: str, at: tuple[int, int], weight: int) -> None:
    (width, height), below = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, 0.45 * weight, weight)
    canvas[max(at[1] - height - 2, 0) : at[1] + below, max(at[0] - 2, 0) : at[0] + width + 2] //= 3
    cv2.putText(canvas, text, at, cv2.FONT_HERSHEY_SIMPLEX, 0.45 * weight, _OUTLINE_BGR, weight, cv2.LINE_AA)
