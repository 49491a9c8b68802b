"""Reading ROS messages without cv_bridge, which is tied to one build of OpenCV and numpy."""

import re
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from posert.arrays import Array
from posert.data.images import to_8_bits
from posert.errors import InputError
from posert.geometry import rotations
from posert.geometry.camera import Camera

# Channels, and OpenCV's conversion to BGR. OpenCV names a Bayer pattern by its second row.
_COLOURS = {
    "bgr8": (3, None),
    "8UC3": (3, None),
    "rgb8": (3, cv2.COLOR_RGB2BGR),
    "bgra8": (4, cv2.COLOR_BGRA2BGR),
    "rgba8": (4, cv2.COLOR_RGBA2BGR),
    "mono8": (1, cv2.COLOR_GRAY2BGR),
    "8UC1": (1, cv2.COLOR_GRAY2BGR),
    "yuv422": (2, cv2.COLOR_YUV2BGR_UYVY),
    "uyvy": (2, cv2.COLOR_YUV2BGR_UYVY),
    "yuv422_yuy2": (2, cv2.COLOR_YUV2BGR_YUY2),
    "yuyv": (2, cv2.COLOR_YUV2BGR_YUY2),
    "bayer_rggb8": (1, cv2.COLOR_BayerBG2BGR),
    "bayer_bggr8": (1, cv2.COLOR_BayerRG2BGR),
    "bayer_gbrg8": (1, cv2.COLOR_BayerGR2BGR),
    "bayer_grbg8": (1, cv2.COLOR_BayerGB2BGR),
}
_COLOURS |= {name[:-1] + "16": entry for name, entry in _COLOURS.items() if name.endswith("8")}
_DEPTHS = {"16UC1": ("u2", 0.001), "mono16": ("u2", 0.001), "32FC1": ("f4", 1.0)}


def _pixels(image: Any, kind: str, channels: int) -> Array:
    dtype = np.dtype((">" if image.is_bigendian else "<") + kind)
    if image.step < image.width * channels * dtype.itemsize or len(image.data) < image.height * image.step:
        raise InputError(f"A {image.width} x {image.height} {image.encoding} image has too little data for its size.")
    strides = image.step, channels * dtype.itemsize, dtype.itemsize
    return np.ndarray((image.height, image.width, channels), dtype, image.data, strides=strides)


def to_bgr(image: Any) -> Array:
    """Return a `sensor_msgs/Image` as a frame."""
    if image.encoding not in _COLOURS:
        raise InputError(f"Cannot read the image encoding {image.encoding!r}. Known: {', '.join(_COLOURS)}.")
    channels, conversion = _COLOURS[image.encoding]
    is_deep = "16" in image.encoding
    pixels = to_8_bits(_pixels(image, "u2", channels).astype(np.uint16)) if is_deep else _pixels(image, "u1", channels)
    return pixels if conversion is None else cv2.cvtColor(pixels, conversion)


def to_depth_m(image: Any) -> Array:
    """Return a depth `sensor_msgs/Image`, in millimetres or metres as REP 118 has them, in metres."""
    if image.encoding not in _DEPTHS:
        raise InputError(f"Cannot read the depth encoding {image.encoding!r}. Known: {', '.join(_DEPTHS)}.")
    kind, metres_per_unit = _DEPTHS[image.encoding]
    return _pixels(image, kind, 1)[..., 0] * np.float32(metres_per_unit)


def to_camera(info: Any, *, rectified: bool) -> Camera:
    """Return a `sensor_msgs/CameraInfo` as the intrinsics of the raw or the rectified image."""
    fields = {name: np.ravel(getattr(info, name)).tolist() for name in ("k", "d", "p")}
    fields |= {name: getattr(info, name) for name in ("width", "height", "distortion_model", "binning_x", "binning_y")}
    roi = {name: getattr(info.roi, name) for name in ("x_offset", "y_offset", "width", "height")}
    return Camera.from_mapping(fields | {"roi": roi}, "camera_info", rectified=rectified)


def to_matrix(transform: Any) -> Array:
    """Return a `geometry_msgs/Transform` as a 4 x 4 matrix."""
    turn, shift, matrix = transform.rotation, transform.translation, np.eye(4)
    matrix[:3, :3] = rotations.to_matrix(np.array([turn.x, turn.y, turn.z, turn.w]))
    matrix[:3, 3] = shift.x, shift.y, shift.z
    return matrix


def frame_name(label: str | None, track_id: int) -> str:
    """Return the TF frame of a track."""
    return re.sub(r"\W", "_", f"{label}_{track_id}")


def topic_names(labels: Sequence[str]) -> dict[str, str]:
    """Return a name for each label that ROS allows in a topic: its letters and digits, or else `object_INDEX`."""
    names = ["_".join(re.findall(r"[A-Za-z0-9]+", label)) for label in labels]
    usable = [name[:1].isalpha() and names.count(name) == 1 and not re.fullmatch(r"object_\d+", name) for name in names]
    return {label: names[index] if usable[index] else f"object_{index}" for index, label in enumerate(labels)}
