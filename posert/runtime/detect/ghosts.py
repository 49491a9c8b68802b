"""A corner of an object can look like a whole one, further off. Such a ghost lies on what is found already."""

from collections.abc import Sequence

import numpy as np

from posert.render.facing import face_object
from posert.runtime.estimate import Estimate

_MASK_PX, _POINTS = 48, 200
_MOST_HIDDEN, _SLACK = 0.5, 0.12


def is_ghost(estimate: Estimate, found: Sequence[Estimate]) -> bool:
    """Say whether one of some better estimates hides most of this one, or much that the refiner took to be in view."""
    allowed = min(_MOST_HIDDEN, 1 - estimate.fit.visible + _SLACK) if estimate.fit else 1.0
    return any(_hidden_share(estimate, other) > allowed for other in found)


def _hidden_share(behind: Estimate, front: Estimate) -> float:
    if not (behind.obj.shape and front.obj.shape) or behind.centre_m is None or front.centre_m is None:
        return 0.0
    if behind.centre_m[2] < front.centre_m[2] - front.obj.shape.radius_m / 2:
        return 0.0
    if (view := face_object(front.obj.shape, front.rotation, front.centre_m, _MASK_PX)) is None:
        return 0.0
    surfels_m = behind.obj.shape.centred_m
    points_m = surfels_m[:: len(surfels_m) // _POINTS + 1, :3] @ behind.rotation.T + behind.centre_m
    seen = np.linalg.solve(view.rays, points_m.T)
    x, y = np.rint(seen[:2] / np.maximum(seen[2], 1e-6)).clip(0, _MASK_PX - 1).astype(int)  # the border is empty
    return float((view.drawing.mask[y, x] > 0).mean())
