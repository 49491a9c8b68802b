"""Drawing an object wherever it is in view, through a virtual camera that faces it."""

import math
from typing import NamedTuple

import numpy as np

from posert.arrays import Array
from posert.geometry import rotations
from posert.render.shape import Shape
from posert.render.splat import NEAREST_RADII, PADDING, Drawing, draw

_FURTHEST_RADII = 2000


class FacingView(NamedTuple):
    """The virtual camera is a pinhole, so the real lens's distortion is left to whatever follows its rays."""

    shape: Shape
    turn: Array
    """(3, 3) virtual camera to real camera."""
    distance_m: float
    drawing: Drawing
    rays: Array
    """(3, 3) the drawing's pixels to rays in the real camera."""


def can_face(shape: Shape, centre_m: Array) -> bool:
    """Say whether a shape with its middle at a point can be drawn: it is not behind the camera, or around it."""
    x, y, z = centre_m.tolist()
    distance_m = math.hypot(x, y, z)
    return bool(NEAREST_RADII < distance_m / shape.radius_m < _FURTHEST_RADII and z > 0.05 * distance_m)


def face_object(
    shape: Shape, rotation: Array, centre_m: Array, size_px: int, padding: float = PADDING
) -> FacingView | None:
    """Draw a shape with its middle at a point. Returns None if it is behind the camera, or around it."""
    if not can_face(shape, centre_m):
        return None
    distance_m = math.sqrt(centre_m.dot(centre_m))
    turn = rotations.facing(centre_m)
    drawing = draw(shape, turn.T.dot(rotation), distance_m, size_px, padding)
    (x, y), step = drawing.axis_px, 1 / drawing.focal_px
    rays = turn.dot(np.array([[step, 0, (0.5 - x) * step], [0, step, (0.5 - y) * step], [0, 0, 1]]))
    return FacingView(shape, turn, distance_m, drawing, rays)
