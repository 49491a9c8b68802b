"""Where an object is, from its box, rotation and shape, and from depth."""

import numpy as np

from posert.arrays import Array, inner
from posert.geometry.boxes import TO_CENTRE, TO_SIZE
from posert.geometry.camera import Camera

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


def fit_depth(translation_m: Array, rotation: Array, surface: Array, depth_m: Array, camera: Camera) -> Array:
    """Refine one translation against a depth image, where 0 is unknown.

    `surface` holds (k, 6) points and normals. The object first slides along its ray to the depth that most
    of its front agrees on, which occluders and background do not; robust point-to-plane steps follow.
    """
    points, normals = surface[:, :3] @ rotation.T, surface[:, 3:] @ rotation.T
    centre = points.mean(0)
    radius = float(np.linalg.norm(points - centre, axis=1).max())
    distance = float(np.linalg.norm(translation_m + centre))
    ray = (translation_m + centre) / distance
    front = _visible(points - centre, normals, ray, radius)
    points, normals = points[front], normals[front]

    def gaps(translation: Array) -> tuple[Array, Array]:
        """Return which points have a measurement, and the step from each to it."""
        placed = points + translation
        placed[:, 2] = np.maximum(placed[:, 2], 1e-6)
        x, y = np.rint(np.clip(camera.project(placed), -1, max(depth_m.shape))).astype(int).T
        seen = np.flatnonzero((x >= 0) & (y >= 0) & (x < depth_m.shape[1]) & (y < depth_m.shape[0]))
        measured = depth_m[y[seen], x[seen]]
        seen, measured = seen[measured > 0], measured[measured > 0]
        return seen, placed[seen] * (measured / placed[seen, 2] - 1)[:, None]

    along = np.sort(gaps(translation_m)[1] @ ray)
    along = along[np.abs(along) < 0.25 * distance]
    if len(along) < max(0.15 * len(points), 8):
        return translation_m
    width = max(0.2 * radius, 0.004 * distance)
    ends = np.searchsorted(along, along + width)
    start = int((ends - np.arange(len(along))).argmax())
    anchor: Array = translation_m + ray * np.median(along[start : ends[start]])
    refined = anchor
    across = np.eye(3) - np.outer(ray, ray)
    for reach in (1.5, 1.0, 0.75, 0.75):
        seen, steps = gaps(refined)
        weighted = normals[seen] * (np.maximum(1 - (steps @ ray / (reach * width)) ** 2, 0) ** 2)[:, None]
        # The box holds the position across the ray wherever the surface leaves it free.
        prior = across * (0.05 * len(points)) + np.eye(3) * 1e-3
        pull = weighted.T @ (steps * normals[seen]).sum(1) + prior @ (anchor - refined)
        refined = refined + np.linalg.solve(weighted.T @ normals[seen] + prior, pull)
    return refined


def _visible(points: Array, normals: Array, ray: Array, radius: float) -> Array:
    """Mark centred points that face along `ray` and are not behind other parts of the object."""
    depth = points @ ray
    cells = np.clip((points[:, :2] - np.outer(depth, ray[:2])) / radius * 6 + 6, 0, 11).astype(int) @ [1, 12]
    nearest = np.full(144, np.inf)
    np.minimum.at(nearest, cells, depth)
    visible: Array = (normals @ ray < -0.3) & (depth < nearest[cells] + 0.3 * radius)
    return visible
