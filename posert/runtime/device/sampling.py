"""Crops as a graph, through any lens and from a frame of any size. `geometry.crop` is the host's version.

The frame is a row of 32-bit words, and a crop gathers only the bytes that it needs. TensorRT would have a uint8 frame
cast whole, and would need an engine for its size.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from posert.arrays import Array
from posert.backends.cuda.runner import FRAME
from posert.geometry.camera import Camera
from posert.geometry.crop import MAX_STEP_PX
from posert.graphs.tracer import Graph, Tensor, concatenate

_FAR_PX = 1e6
# Where the host averages a square of pixels, four are read. They are all of a 2 x 2, and in a larger square they
# share no row or column.
_TAPS = np.tile([[0.124, 0.376, 0.624, 0.876], [0.376, 0.876, 0.124, 0.624]], 4)[None, :, :, None]
_CORNERS = np.repeat([[0, 1, 0, 1], [0, 0, 1, 1]], 4, 1)[None, :, :, None]


class Sampled(NamedTuple):
    """Crops, with their pixels in a row."""

    bgr: Tensor
    """(n, 3, pixels) whole numbers, and 0 outside the frame."""
    source_px: Tensor
    """(n, 2, pixels) where each is in the frame."""
    frame_wh: Tensor
    """(n, 2, 1)"""


@lru_cache(8)
def lens_of(camera: Camera) -> Array:
    """Return a camera as the graph takes it, in (8, 5) numbers.

    The rows: the radial polynomial's numerator and denominator; the weights of xy, xx, yy and r^4 in the tangential
    and prism terms of x and of y; the camera matrix with any tilt of the sensor; and whether it is a fisheye.
    """
    lens, padded = np.zeros((8, 5), np.float32), (*camera.distortion, *[0.0] * 14)
    k1, k2, p1, p2, k3, k4, k5, k6, s1, s2, s3, s4, tilt_x, tilt_y = padded[:14]
    if camera.fisheye:
        lens[0], lens[1, 0], lens[7, 0] = (1, *camera.distortion), 1, 1
    else:
        lens[:2, :4] = (1, k1, k2, k3), (1, k4, k5, k6)
        lens[2:4, :4] = (2 * p1, 3 * p2 + s1, p2 + s1, s2), (2 * p2, p1 + s3, 3 * p1 + s3, s4)
    turn = cv2.Rodrigues(np.array([0, -tilt_y, 0.0]))[0] @ cv2.Rodrigues(np.array([-tilt_x, 0, 0.0]))[0]
    (x, y, z) = turn[:, 2]
    lens[4:7, :3] = camera.matrix @ [[z, 0, -x], [0, z, -y], [0, 0, 1]] @ turn
    return lens


def _projected(aimed: Tensor, lens: Tensor) -> Tensor:
    """Take (n, 3, k) rays to (n, 2, k) pixels."""
    across, forward = aimed[:, :2], aimed[:, 2:].op("Max", 1e-6)
    aside = (across * across).reduce("Sum", 1, keepdims=True).op("Sqrt") + 1e-12
    # ONNX Runtime has no arctangent on CUDA, so a close guess is corrected once.
    angle = 3 * aside / (forward + 2 * (aside * aside + forward * forward).op("Sqrt"))
    angle = angle + ((aside * angle.op("Cos") - forward * angle.op("Sin")) / (aside * aside + forward * forward) ** 0.5)
    radius = angle.where(lens[:, 7:, :1] > 0, aside / forward)
    flat = across * (radius / aside)
    powers = radius.clip(1e-4, 1e3) ** np.arange(0, 10, 2)[None, :, None]
    radial = lens[:, :2].dot(powers)
    terms = concatenate([flat[:, :1] * flat[:, 1:], flat * flat, powers[:, 2:3]])
    bent = flat * (radial[:, :1] / radial[:, 1:]) + lens[:, 2:4, :4].dot(terms)
    pixels = lens[:, 4:7, :2].dot(bent) + lens[:, 4:7, 2:3]
    in_frame: Tensor = pixels[:, :2] / pixels[:, 2:]
    return in_frame.clip(-_FAR_PX, _FAR_PX)


def _bytes_at(words: Tensor, offsets: Tensor) -> Tensor:
    word = words.take(offsets / 4, 1).squeeze(0)
    unit = words.lifted(256 ** np.arange(4)).take(offsets % 4, 0)
    byte: Tensor = (word - word % unit) / unit % 256  # TensorRT has no shifts, and a word may be negative
    return byte.astype(np.float32)


def sample(rays: Tensor, width: int, height: int) -> Sampled:
    """Crop along (n, 3, 3) matrices from pixels to rays. This adds the inputs `lens`, `layout` and the frame."""
    graph = rays.graph
    lens, layout = graph.input("lens", np.float32, "batch", 8, 5), graph.input("layout", np.int32, "batch", 6)
    words = graph.input(FRAME, np.int32, 1, "words")
    rows, columns = np.indices((height, width)).reshape(2, -1)
    source_px = _projected(rays.dot(rays.lifted([[columns, rows, np.ones_like(rows)]])), lens)

    homography = lens[:, 4:7, :3].dot(rays).reshape(9, 1)
    step_px = homography[:, :5:4].op("Abs").reduce("Max", 1, keepdims=True) / homography[:, 8:].op("Max", 1e-3)
    halvings = ((step_px / MAX_STEP_PX).clip(1, _FAR_PX).op("Log") / math.log(2) - 1e-4).op("Ceil")
    scale = (2**halvings).op("Round")
    origin = (source_px.reduce("Min", 2, keepdims=True).op("Floor") - scale).op("Max", 0)
    shrunk = (source_px + 0.5 - origin) / scale - 0.5
    square = shrunk.op("Floor")

    within = (scale[:, None] * (_CORNERS + _TAPS)).op("Floor")
    wanted = ((origin + square * scale)[:, :, None] + within).astype(np.int32)  # (n, 2, taps, pixels)
    read = wanted.clip(0, layout[:, :2, None, None] - 1)
    weights = ((shrunk - square)[:, :, None] - (1 - _CORNERS)).op("Abs").where(read.op("Equal", wanted), 0)
    strided = read * layout[:, 2:4, None, None]
    colours = layout[:, 4:5, None, None] * np.arange(3)[None, :, None, None] + layout[:, 5:, None, None]
    taps = _bytes_at(words, strided[:, :1] + strided[:, 1:] + colours) * (weights[:, :1] * weights[:, 1:])
    bgr = (taps.reduce("Sum", 2) / 4 + 0.5).op("Floor")
    return Sampled(bgr, source_px, layout[:, :2, None].astype(np.float32))


def as_images(channels: Tensor, width: int, height: int) -> Tensor:
    """Take (n, channels, pixels) to a network's input."""
    return channels.transpose(0, 2, 1).reshape(height, width, channels.shape[1]).astype(np.uint8)


def crop_graph(width: int, height: int) -> bytes:
    """Build the graph that gives `images` along `rays`, and the `spread` between each one's darkest and lightest."""
    graph = Graph("crops")
    bgr = sample(graph.input("rays", np.float32, "batch", 3, 3), width, height).bgr
    sparse = bgr.reshape(3, height, width)[:, :, ::5, ::5]
    spread = sparse.reduce("Max", 1, 2, 3) - sparse.reduce("Min", 1, 2, 3)
    return graph.serialise(images=as_images(bgr, width, height), spread=spread)
