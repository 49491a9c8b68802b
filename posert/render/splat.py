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
# Positive floats sort as their bits do, which lets OpenCV filter such pixels as float32.
_MIDDLE, _STEPS_PER_RADIUS = 8192, 4000
_EMPTY = 0x7F00FFFF
_SQUARE_2, _SQUARE_3 = np.ones((2, 2), np.uint8), np.ones((3, 3), np.uint8)
_GRAZING = 0.1  # of the distance: surfels turned only this far away still shape the outline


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
    eye = np.empty(4, np.float32)
    eye[:3], eye[3] = rotation[2] * -distance_m, 1
    front = (eye.dot(shape.planes) > -_GRAZING * distance_m).nonzero()[0]
    front = front if len(front) else np.arange(len(shape.normals))  # an open scan, from behind
    matrix = np.empty((3, 4), np.float32)
    matrix[:, :3], matrix[:, 3] = rotation, (0, 0, distance_m)
    seen = matrix.dot(shape.centred_m.take(front, 0).T)
    flat, depth = seen[:2], seen[2]
    flat /= depth
    (left, top), (right, bottom) = flat.min(1).tolist(), flat.max(1).tolist()
    # Surfels would show as dots in pixels much finer than their spacing.
    focal_px = min(size_px / (padding * max(right - left, bottom - top, 1e-9)), 1.1 * distance_m / shape.spacing_m)
    axis_px = (size_px - focal_px * (left + right)) / 2, (size_px - focal_px * (top + bottom)) / 2
    flat *= 2 * focal_px
    flat += np.array([[2 * axis_px[0]], [2 * axis_px[1]]], np.float32)
    x, y = flat.astype(np.int32)
    steps_per_m = _STEPS_PER_RADIUS / shape.radius_m
    packed = ((depth - (distance_m - _MIDDLE / steps_per_m)) * steps_per_m).astype(np.int32) << 16 | front.astype("i4")
    fine = np.full((2 * size_px, 2 * size_px), _EMPTY, np.int32)  # twice as fine, to smooth the outline
    np.minimum.at(fine.reshape(-1), y * (2 * size_px) + x, packed)

    steps_per_px = steps_per_m * distance_m / focal_px
    nearest = _without_gaps(fine, int(3 * steps_per_px) << 16)
    mask = _drawn(nearest)
    surfels = (nearest & 0xFFFF).astype(np.intp)
    paint, normals = (table.take(surfels, 0, mode="clip") for table in shape.texels)
    turn = np.zeros((4, 5))
    turn[:3, :3], turn[:3, 4] = rotation, 128 - 128 * rotation.sum(1)
    surface = cv2.transform(normals, turn)
    depth_px = cv2.copyTo(((nearest >> 16) - _MIDDLE).astype(np.float32), mask) * np.float32(1 / steps_per_px)
    surface[..., 3] = cv2.convertScaleAbs(depth_px, alpha=127 / size_px, beta=128)
    covered = cv2.morphologyEx(_drawn(fine), cv2.MORPH_CLOSE, _SQUARE_3)
    paint[..., 3] = cv2.max(cv2.resize(covered, mask.shape, interpolation=cv2.INTER_AREA), cv2.erode(mask, _SQUARE_3))
    return Drawing(paint, surface, mask, depth_px, surfels, focal_px, axis_px)


def _drawn(packed: Array) -> Array:
    mask: Array = (packed < _EMPTY).view(np.uint8) * np.uint8(255)
    return mask


def _without_gaps(fine: Array, least_gap: int) -> Array:
    """Halve a packed depth buffer, and fill the single pixels that look through between surfels."""
    nearest = np.ascontiguousarray(cv2.erode(fine.view(np.float32), _SQUARE_2)[1::2, 1::2])
    closed = cv2.dilate(cv2.erode(nearest, _SQUARE_2), _SQUARE_2, anchor=(0, 0)).view(np.int32)
    packed = nearest.view(np.int32)
    np.copyto(packed, closed, where=packed - closed > least_gap)
    return packed
