"""Checks on what callers pass with each frame."""

from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np

from posert.arrays import Array
from posert.backends.cuda.gpu_frame import GpuFrame, imported
from posert.data.images import resized_depth
from posert.errors import InputError
from posert.geometry.camera import Camera
from posert.limits import MAX_BOXES, MAX_PIXELS
from posert.runtime.observation import Frame

_FURTHEST_PX = 1e6
_LONGEST_PX = 32_766  # what cv2.remap takes
_SMALLEST_PX = 1e-3
_NEAREST_M, _FURTHEST_M = 0.01, 100
_INFINITY_BITS = np.uint32(0x7F800000)
_STATE_UNIT = "Pass metres, or give pose-run the files' unit with --depth-unit."


def checked_frame(frame_bgr: Any) -> Array:
    """Return a contiguous (h, w, 3) uint8 frame on the host, from a grey, BGR or BGRA one."""
    return np.asarray(checked_frame_anywhere(frame_bgr))


def checked_frame_anywhere(frame_bgr: Any) -> Frame:
    """Check a frame as `checked_frame` does, but leave one that is on a GPU there."""
    if not isinstance(frame_bgr, np.ndarray) and not isinstance(
        frame_bgr := imported(frame_bgr), np.ndarray | GpuFrame
    ):
        hint = " cv2.imread and VideoCapture.read give None when they fail." if frame_bgr is None else ""
        raise InputError(f"The frame must be a numpy array or a GPU's array; got {type(frame_bgr).__name__}.{hint}")
    shape = frame_bgr.shape
    if frame_bgr.dtype != "uint8":
        raise InputError(
            f"The frame is {frame_bgr.dtype}; it must be uint8. Scale it to 0..255 and use astype(np.uint8)."
        )
    if len(shape) == 3 and shape[0] in (1, 3, 4) and shape[2] > 4:
        raise InputError(f"The frame has shape {shape}, which is channels first. Pass frame.transpose(1, 2, 0).")
    if len(shape) < 2 or shape[2:] not in ((), (1,), (3,), (4,)) or 0 in shape:
        raise InputError(f"The frame has shape {shape}; it must be (height, width), or that with 3 or 4 channels.")
    if shape[0] * shape[1] > MAX_PIXELS:
        raise InputError(f"The frame is {shape[1]} x {shape[0]}, over the limit of {MAX_PIXELS:,} pixels.")
    if max(shape) > _LONGEST_PX:
        raise InputError(f"The frame is {shape[1]} x {shape[0]}, over the limit of {_LONGEST_PX:,} pixels a side.")
    if isinstance(frame_bgr, GpuFrame):
        return frame_bgr.as_bgr()
    frame = np.ascontiguousarray(frame_bgr)
    if shape[2:] == (3,):
        return frame
    return cv2.cvtColor(frame, cv2.COLOR_BGRA2BGR if shape[2:] == (4,) else cv2.COLOR_GRAY2BGR)


def checked_camera(camera: Any, frame_bgr: Frame) -> Camera | None:
    """Return the intrinsics for this frame's size."""
    if camera is None:
        return None
    if not isinstance(camera, Camera):
        raise InputError(f"camera must be a posert.Camera(fx, fy, cx, cy); got {type(camera).__name__}.")
    return camera.for_frame(frame_bgr.shape[1], frame_bgr.shape[0])


def checked_boxes(boxes_xyxy: Any) -> Array:
    """Return (n, 4) float64 boxes, refusing the first bad one by its index."""
    try:
        if len(boxes_xyxy) > MAX_BOXES:
            raise InputError(f"{len(boxes_xyxy):,} boxes are over the limit of {MAX_BOXES:,} a frame")
        boxes: Array = np.asarray(boxes_xyxy, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"boxes_xyxy must be rows of xmin, ymin, xmax, ymax: {error}.") from error
    if boxes.shape in ((0,), (4,)):
        boxes = boxes.reshape(-1, 4)
    if boxes.shape[1:] != (4,):
        raise InputError(f"boxes_xyxy has shape {boxes.shape}; it must be (n, 4): xmin, ymin, xmax, ymax.")
    if len(boxes) and not (np.abs(boxes).max() < _FURTHEST_PX and (boxes[:, 2:] - boxes[:, :2]).min() > _SMALLEST_PX):
        for index, box in enumerate(boxes):
            if not np.abs(box).max() < _FURTHEST_PX:
                raise InputError(f"Box {index} is {box.tolist()}; its edges must be finite, and under a million.")
            if (box[2:] - box[:2]).min() <= _SMALLEST_PX:
                raise InputError(
                    f"Box {index} is {box.tolist()}: empty or inverted. The order is xmin, ymin, xmax, ymax."
                )
    return boxes


def checked_labels(labels: Sequence[str | None] | None, count: int, known: Mapping[str | None, int]) -> Array | None:
    """Return each box's object index, with -1 for a label of None."""
    if labels is None:
        return None
    if isinstance(labels, str) or not hasattr(labels, "__len__") or len(labels) != count:
        raise InputError(
            f"labels must be a list with one name, or None, for each of the {count} boxes; got {labels!r}."
        )
    try:
        return np.array([known[label] for label in labels], np.int32)
    except (KeyError, TypeError) as error:
        names = ", ".join(name for name in known if name is not None)
        raise InputError(f"The model does not know the label {error}. It knows: {names}.") from error


def checked_depth(depth_m: Any, frame_bgr: Frame, camera: Camera | None) -> Array:
    """Return float32 metres at the frame's size, with 0 where unknown. It may be the caller's array: only read it."""
    if camera is None:
        raise InputError("depth_m needs a camera, to turn pixels into metres.")
    if not isinstance(depth_m, np.ndarray) or depth_m.dtype.kind != "f":
        kind = getattr(depth_m, "dtype", type(depth_m).__name__)
        raise InputError(f"depth_m must be a float array in metres; got {kind}. Divide millimetres by 1000.")
    if depth_m.ndim < 2 or depth_m.shape[2:] not in ((), (1,)) or not 0 < depth_m.size <= MAX_PIXELS:
        raise InputError(f"depth_m has shape {depth_m.shape}; it must be (height, width), aligned with the frame.")
    depth: Array = np.ascontiguousarray(depth_m.reshape(depth_m.shape[:2]), np.float32)
    # Read as whole numbers, negatives and NaN lie above infinity, so one quick pass finds all three.
    if depth.view(np.uint32).max() >= _INFINITY_BITS:
        cv2.patchNaNs(depth := depth.copy(), 0)
        if (bits := depth.view(np.uint32)).max() >= _INFINITY_BITS:
            bits *= bits < _INFINITY_BITS
    sparse = depth[::16, ::16].copy()
    nearly_all = 0.9 * np.count_nonzero(sparse)
    if np.count_nonzero(sparse > _FURTHEST_M) > nearly_all:
        raise InputError(f"Nearly all of depth_m is over {_FURTHEST_M}, so it looks like millimetres. {_STATE_UNIT}")
    if nearly_all and sparse.max() < _NEAREST_M:
        raise InputError(f"All of depth_m is under {_NEAREST_M}, so it was scaled down too far. {_STATE_UNIT}")
    return resized_depth(depth, frame_bgr.shape[:2], "depth_m")
