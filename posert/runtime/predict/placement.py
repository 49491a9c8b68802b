"""Translations for the objects whose shape is known."""

from collections.abc import Sequence

import numpy as np

from posert.arrays import Array
from posert.geometry.camera import Camera
from posert.geometry.translation import fit_boxes, fit_depth
from posert.model.model import ObjectModel


class Placement:
    """Places objects by their boxes, and then by depth if there is any."""

    def __init__(self, objects: Sequence[ObjectModel]) -> None:
        hulls = [np.eye(3) if obj.hull_m is None else obj.hull_m for obj in objects]
        self._hulls_m = np.stack([np.resize(hull, (max(map(len, hulls)), 3)).T for hull in hulls]).copy()
        self._surfaces = [obj.surface for obj in objects]
        self._any_shape = any(surface is not None for surface in self._surfaces)

    def __call__(
        self, objects: Array, rotation: Array, edges: Array, camera: Camera | None, depth_m: Array | None
    ) -> list[Array | None]:
        if camera is None or not self._any_shape:
            return [None] * len(objects)
        fitted = fit_boxes(edges, rotation, self._hulls_m.take(objects, 0))
        surfaces = [self._surfaces[index] for index in objects.tolist()]
        if depth_m is not None:
            for row, surface in enumerate(surfaces):
                if surface is not None:
                    fitted[row] = fit_depth(fitted[row], rotation[row], surface, depth_m, camera)
        return [None if surface is None else row.copy() for row, surface in zip(fitted, surfaces, strict=True)]
