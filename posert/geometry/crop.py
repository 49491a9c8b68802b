"""The one crop: what a camera would see if it turned to look straight at a box.

An object 10 degrees off axis looks turned by 10 degrees, so networks only ever see it head on.
"""

import math
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from posert.arrays import Array, inner
from posert.geometry import rotations
from posert.geometry.boxes import TO_CENTRE, TO_SIZE
from posert.geometry.camera import Camera, edges_of, midpoints_of

PADDING = 1.3
"""A crop's side over its box's longer side."""

_TURN_AXIS = np.array([[0.0, 1, 0, 0], [-1, 0, 0, 0]])
_STRAIGHT = np.eye(3)[None]
_THINNEST = 0.05
PIXELS = Camera(1, 1, 0, 0)
MAX_STEP_PX = 1.5  # bilinear sampling aliases at longer steps, so the source is halved first
_WARP = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP


class Framing(NamedTuple):
    """How a box lies in its crop."""

    padding: float = PADDING
    stretch: float = 0.0
    """From 0, which keeps the box's proportions, to 1, which draws its shorter side out as far as its longer."""


class Views(NamedTuple):
    """Virtual cameras, one per box. Crop coordinates run from -1 to 1."""

    camera: Camera
    turn_xyzw: Array
    """(n, 4) virtual camera to real camera."""
    rays: Array
    """(n, 3, 3) homogeneous crop coordinates to rays in the real camera."""
    edges: Array
    """(n, 4) each box on the plane z = 1."""
    half_side: Array
    """(n,) half of each crop's longer side, on its own plane z = 1."""

    def boxes_in_frame(self, crop_xyxy: Array) -> Array:
        """Map (n, 4) boxes from crop coordinates to the frame."""
        rays = midpoints_of(crop_xyxy) @ self.rays[:, :, :2].transpose(0, 2, 1) + self.rays[:, None, :, 2]
        return edges_of(self.camera.project(rays)) + 0.5


def face_boxes(boxes_xyxy: Array, camera: Camera | None, padding: float = PADDING, stretch: float = 0.0) -> Views:
    """Point a virtual camera at the centre of each of (n, 4) boxes. With no camera, cut plain rectangles."""
    edges = (camera or PIXELS).unproject_boxes(boxes_xyxy)
    centre, size = edges.dot(TO_CENTRE), edges.dot(TO_SIZE)
    if camera is None:
        turn, rays = rotations.IDENTITY[None].repeat(len(edges), 0), _STRAIGHT.repeat(len(edges), 0)
        rays[:, :2, 2] = centre
    else:
        length = np.sqrt(inner(centre, centre) + 1.0)
        turn = centre.dot(_TURN_AXIS)
        turn[:, 3:] = length + 1.0
        turn = rotations.normalise(turn)
        rays = rotations.to_matrix(turn)
        size = size * rays.reshape(-1, 9)[:, :5:4] / length
    longer = size.max(1, keepdims=True)
    sides = longer * np.maximum(size / longer, _THINNEST) ** stretch if stretch else longer
    rays[:, :, :2] *= sides[:, None] * (padding / 2)
    return Views(camera or PIXELS, turn, rays, edges, longer[:, 0] * (padding / 2))


def crop(image: Array, views: Views, size_px: int, *, nearest: bool = False) -> Array:
    """Return (n, size_px, size_px, ...) crops, anti-aliased, and zero outside the image.

    `nearest` neither blends nor filters, as depth needs.
    """
    return resample(image, views.camera, views.rays @ from_pixels(size_px), size_px, nearest=nearest)


def resample(image: Array, camera: Camera, rays: Array, size_px: int, *, nearest: bool = False) -> Array:
    """Crop as `crop` does, given (n, 3, 3) matrices that take each crop's pixels to rays in the camera."""
    crops = np.zeros((len(rays), size_px, size_px, *image.shape[2:]), image.dtype)
    homographies = camera.matrix @ rays
    flags = _WARP & ~cv2.INTER_LINEAR if nearest else _WARP
    for index, (row_x, row_y, row_z) in enumerate(homographies.tolist()):
        source, homography, scale, left, top = image, homographies[index], 1, 0, 0
        step_px = max(abs(row_x[0]), abs(row_y[1])) / max(row_z[2], 1e-3)
        maps = camera.source_pixels(rays[index], size_px) if camera.distortion else None
        if step_px > MAX_STEP_PX and not nearest:
            scale = 2 ** math.ceil(math.log2(step_px / MAX_STEP_PX))
            source, left, top = _shrink(image, _bounds(row_x, row_y, row_z, size_px, maps), scale)
            if not source.size:
                continue
            shift = (1 - scale) / 2
            homography = np.array([[1, 0, shift - left], [0, 1, shift - top], [0, 0, scale]]) @ homography
        if maps is None:
            cv2.warpPerspective(source, homography, (size_px, size_px), crops[index], flags)
        else:
            x, y = (maps[0] + (0.5 - left)) / scale - 0.5, (maps[1] + (0.5 - top)) / scale - 0.5
            cv2.remap(source, x, y, flags & cv2.INTER_LINEAR, crops[index])
    return crops


@cache
def from_pixels(size_px: int) -> Array:
    """Return the matrix that takes a crop's pixels to crop coordinates."""
    step, start = 2 / size_px, 1 / size_px - 1
    return np.array([[step, 0, start], [0, step, start], [0, 0, 1]])


def _bounds(
    row_x: list[float], row_y: list[float], row_z: list[float], size_px: int, maps: tuple[Array, Array] | None
) -> tuple[float, float, float, float]:
    """Return the part of the frame that a crop reads."""
    if maps is not None:
        return float(maps[0].min()), float(maps[1].min()), float(maps[0].max()), float(maps[1].max())
    xs, ys = [], []
    for u, v in ((0, 0), (size_px, 0), (0, size_px), (size_px, size_px)):
        depth = max(row_z[0] * u + row_z[1] * v + row_z[2], 1e-6)
        xs.append((row_x[0] * u + row_x[1] * v + row_x[2]) / depth)
        ys.append((row_y[0] * u + row_y[1] * v + row_y[2]) / depth)
    return min(xs), min(ys), max(xs), max(ys)


def _shrink(image: Array, bounds: tuple[float, float, float, float], scale: int) -> tuple[Array, int, int]:
    """Average a region down by a power of two, and return it with its left and top in the image."""
    left, top = max(int(bounds[0]) - scale, 0), max(int(bounds[1]) - scale, 0)
    width = max(min(int(bounds[2]) + 3 * scale, image.shape[1]) - left, 0) // scale * scale
    height = max(min(int(bounds[3]) + 3 * scale, image.shape[0]) - top, 0) // scale * scale
    region = image[top : top + height, left : left + width]
    while scale > 1 and region.size:  # OpenCV vectorises halving, and no other factor
        width, height, scale = width // 2, height // 2, scale // 2
        region = cv2.resize(region, (width, height), interpolation=cv2.INTER_AREA)
    return region, left, top


def with_depth(crops: Array, depth_m: Array, views: Views) -> Array:
    """Append depth to colour crops as a fourth uint8 channel.

    0 is unknown, 128 is the depth at the crop's middle, and 127 more is one crop side further away.
    """
    size_px = crops.shape[1]
    depth = crop(depth_m, views, size_px, nearest=True)
    steps = (np.arange(size_px) + 0.5) * (2 / size_px) - 1
    depth = depth / (views.rays[:, 2, 0, None, None] * steps + views.rays[:, 2, 1, None, None] * steps[:, None]
                     + views.rays[:, 2, 2, None, None])  # fmt: skip
    middle = slice(size_px * 3 // 8, size_px * 5 // 8)
    centre = np.ma.median(np.ma.masked_equal(depth[:, middle, middle].reshape(len(depth), -1), 0), 1).filled(np.nan)
    relief = (depth / centre[:, None, None] - 1) / (2 * views.half_side[:, None, None])
    channel = np.where(depth > 0, np.nan_to_num(np.clip(128 + 127 * relief, 1, 255)), 0)
    return np.concatenate([crops, channel.astype(np.uint8)[..., None]], -1)
