"""Where an object is, from its box, rotation and shape."""

import numpy as np

from posert.arrays import Array, inner
from posert.geometry.boxes import TO_CENTRE, TO_SIZE

_SIDE_NORMALS = np.array([[1.0, 0, 0], [0, 1, 0], [-1, 0, 0], [0, -1, 0]])
_OUTWARD = np.array([-1.0, -1, 1, 1])
_SIDE_TILTS = np.outer(_OUTWARD, [0, 0, 1])


def fit_boxes(edges: Array, rotation: Array, hull_m: Array) -> Array:
    """Return the (n, 3) translations at which hulls touch all four sides of their boxes.

    `edges` (n, 4) lie on the plane z = 1, `rotation` is (n, 3, 3) and `hull_m` (n, 3, k). Each side of
    a box is a plane through the camera, so touching it is linear in the translation, in full perspective.
    """
    normals = _SIDE_NORMALS + edges[:, :, None] * _SIDE_TILTS
    offsets = np.minimum.reduce(normals @ rotation @ hull_m, 2) * _OUTWARD  # tx - u tz, or ty - v tz, for each side
    size = edges.dot(TO_SIZE)
    distance = -inner(size, offsets.dot(TO_SIZE)) / inner(size, size)
    return np.concatenate([(offsets + edges * distance).dot(TO_CENTRE), distance], 1)
