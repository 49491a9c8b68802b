"""Reading ROS messages without cv_bridge, which is tied to one build of OpenCV and numpy."""

from typing import Any

import cv2
import numpy as np

from posert.arrays import Array
from posert.errors import InputError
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
    "mono16": (1, cv2.COLOR_GRAY2BGR),
    "yuv422": (2, cv2.COLOR_YUV2BGR_UYVY),
    "uyvy": (2, cv2.COLOR_YUV2BGR_UYVY),
    "yuv422_yuy2": (2, cv2.COLOR_YUV2BGR_YUY2),
    "yuyv": (2, cv2.COLOR_YUV2BGR_YUY2),
    "bayer_rggb8": (1, cv2.COLOR_BayerBG2BGR),
    "bayer_bggr8": (1, cv2.COLOR_BayerRG2BGR),
    "bayer_gbrg8": (1, cv2.COLOR_BayerGR2BGR),
    "bayer_grbg8": (1, cv2.COLOR_BayerGB2BGR),
}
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
    pixels = (
        (_pixels(image, "u2", 1) >> 8).astype(np.uint8)
        if image.encoding == "mono16"
        else _pixels(image, "u1", channels)
    )
    return pixels if conversion is None else cv2.cvtColor(pixels, conversion)


def to_depth_m(image: Any) -> Array:
    """Return a depth `sensor_msgs/Image`, in millimetres or metres as REP 118 has them, in metres."""
    if image.encoding not in _DEPTHS:
        raise InputError(f"Cannot read the depth encoding {image.encoding!r}. Known: {', '.join(_DEPTHS)}.")
    kind, metres_per_unit = _DEPTHS[image.encoding]
    return _pixels(image, kind, 1)[..., 0] * np.float32(metres_per_unit)


def to_camera(info: Any, *, rectified: bool) -> Camera:
    """Return a `sensor_msgs/CameraInfo` as the intrinsics of the raw or the rectified image."""
    matrix = np.reshape(info.p, (3, 4)) if rectified else np.reshape(info.k, (3, 3))
    if not matrix[0, 0]:
        raise InputError("The camera is not calibrated: its camera_info has no focal length.")
    if info.roi.width not in (0, info.width) or info.roi.height not in (0, info.height):
        size, (left, top) = (info.roi.width, info.roi.height), (info.roi.x_offset, info.roi.y_offset)
    else:
        size, (left, top) = (info.width or None, info.height or None), (0, 0)
    fisheye = not rectified and info.distortion_model == "equidistant"
    distortion = () if rectified else tuple(info.d)
    return Camera(matrix[0, 0], matrix[1, 1], matrix[0, 2] - left, matrix[1, 2] - top, distortion, *size, fisheye)
