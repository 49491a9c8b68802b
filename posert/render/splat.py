"""Drawing surfels with numpy and OpenCV alone, fast enough to do several times a frame."""

from typing import NamedTuple

import cv2
import numpy as np

from posert.arrays import Array
from posert.render.shape import Shape

PADDING = 1.25
"""A drawing's side over the longer side of the outline's box."""
NEAREST_RADII = 1.15
"""An object whose middle is nearer than this many of its radii cannot be drawn."""

# A pixel holds depth in its upper half and a surfel's number in its lower, so one minimum finds both.
MIDDLE, STEPS_PER_RADIUS = 8192, 4000
EMPTY = 0x7F00FFFF
_SQUARE = np.ones((3, 3), np.uint8)
WIDEST_SPACING_PX = 1.1  # surfels would show as dots in pixels much finer than their spacing
GRAZING = 0.1  # of the distance: surfels turned only this far away still shape the outline


class Drawing(NamedTuple):
    """A square picture that an object nearly fills, from a camera aimed at the object's middle."""

    paint: Array
    """(size, size, 4) uint8: BGR, which is 0 if the colour is not known, and the covered share of the pixel."""
    surface: Array
    """(size, size, 4) uint8, about 128: the normal, and depth in 127ths of the picture's side."""
    mask: Array
    """(size, size) uint8, 255 on the object."""
    depth_px: Array
    """(size, size) float32: how far behind the middle each pixel is, in pixels at the middle's distance; else 0."""
    surfels: Array
    """(size, size) each pixel's surfel, which means nothing off the object."""
    focal_px: float
    axis_px: tuple[float, float]
    """Where the middle is, from the picture's top left corner."""


def draw(shape: Shape, rotation: Array, distance_m: float, size_px: int, padding: float = PADDING) -> Drawing:
    """Draw a shape with its middle on the optical axis, keeping the nearest surfel in each pixel."""
    to_camera = np.empty((3, 4), np.float32)
    to_camera[:, :3], to_camera[:, 3] = rotation, (0, 0, distance_m)
    eye = to_camera[2] * -distance_m
    eye[3] = 1
    front = (eye.dot(shape.planes) > -GRAZING * distance_m).nonzero()[0]
    front = front if len(front) else np.arange(len(shape.normals))  # an open scan, from behind
    x, y, depth = seen = to_camera.dot(shape.centred_m.take(front, 0).T)
    seen[:2] /= depth
    (left, right, _, _), (top, bottom, _, _) = cv2.minMaxLoc(seen[:1]), cv2.minMaxLoc(seen[1:2])
    extent = max(right - left, bottom - top, 1e-9)
    focal_px = min(size_px / (padding * extent), WIDEST_SPACING_PX * distance_m / shape.spacing_m)
    axis_px = (size_px - focal_px * (left + right)) / 2, (size_px - focal_px * (top + bottom)) / 2
    steps_per_m = STEPS_PER_RADIUS / shape.radius_m
    seen[:2] *= 2 * focal_px
    x += 2 * axis_px[0]
    y += 2 * axis_px[1]
    depth -= distance_m - MIDDLE / steps_per_m
    depth *= steps_per_m
    column, place, packed = seen.astype(np.int32)
    place *= 2 * size_px
    place += column
    packed <<= 16
    packed |= front.astype(np.int32)
    fine = np.full((2 * size_px, 2 * size_px), EMPTY, np.int32)  # twice as fine, to smooth the outline
    np.minimum.at(fine.reshape(-1), place, packed)

    steps_per_px = steps_per_m * distance_m / focal_px
    nearest = _without_gaps(fine, int(3 * steps_per_px) << 16)
    mask, surfels = _drawn(nearest), (nearest & 0xFFFF).astype(np.intp)
    paint, normals = (table.take(surfels, 0, mode="clip") for table in shape.texels)
    depth_px: Array = cv2.copyTo(((nearest >> 16) - MIDDLE).astype(np.float32), mask)
    depth_px *= 1 / steps_per_px
    covered = cv2.morphologyEx(_drawn(fine), cv2.MORPH_CLOSE, _SQUARE)
    paint[..., 3] = cv2.max(cv2.resize(covered, mask.shape, interpolation=cv2.INTER_AREA), cv2.erode(mask, _SQUARE))
    return Drawing(paint, _surface(normals, depth_px, rotation), mask, depth_px, surfels, focal_px, axis_px)


def _drawn(packed: Array) -> Array:
    mask: Array = np.negative((packed < EMPTY).view(np.uint8))  # 255 where true
    return mask


def _without_gaps(fine: Array, least_gap: int) -> Array:
    """Halve a packed depth buffer, and fill the single pixels that look through between surfels.

    That is a closing with a 2 x 2 square. The border is empty, so the rows can be taken as one line.
    """
    side, halved = len(fine) // 2, np.minimum(fine[::2], fine[1::2]).reshape(-1)
    nearest: Array = np.minimum(halved[::2], halved[1::2])
    closed = nearest
    for extreme in (np.minimum, np.maximum):
        closed = extreme(closed[1:], closed[:-1])
        closed = extreme(closed[side:], closed[:-side])
    inner = nearest[side + 1 : -side - 1]
    np.putmask(inner, inner - closed > least_gap, closed)
    return nearest.reshape(side, side)


def _surface(normals: Array, depth_px: Array, rotation: Array) -> Array:
    values = normals.astype(np.float32)  # OpenCV vectorises a transform of four floats, but not of four bytes
    values[..., 3] = depth_px
    matrix = np.zeros((4, 5))
    matrix[:3, :3], matrix[3, 3], matrix[:, 4] = rotation, 127 / len(depth_px), 128
    return cv2.convertScaleAbs(cv2.transform(values, matrix))
