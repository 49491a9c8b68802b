"""Small RGB-D frames with a start and the truth, to run the whole refiner on."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from posert.arrays import Array
from posert.geometry.camera import Camera
from posert.render.sprites import RELIEF_RANGE
from posert.train.refiner.pairs import PairMaker

_FRAME_PX, _PADDING = 104, 1.6
_BATCH = 40
_LOOKALIKES = 0.1


class Trial(NamedTuple):
    """Lengths are in the object's radii."""

    frame_bgr: Array
    depth_m: Array
    camera: Camera
    drawn: int
    """The object that the start claims."""
    is_there: bool
    start_rotation: Array
    start_centre: Array
    rotation: Array
    centre: Array
    centre_by_depth: Array
    """Differs where the depth is that of a lookalike of another size, which no picture could tell."""


def make_trials(maker: PairMaker, count: int) -> Iterator[Trial]:
    """Yield about `count` trials, drawn from torch's generator."""
    for _ in range(0, count, _BATCH):
        staged = maker.stage(_BATCH, _FRAME_PX, _PADDING)
        for each, crop, layers, shown in zip(
            staged.drawn, staged.crops, staged.layers.cpu().numpy(), staged.shown.cpu().numpy(), strict=True
        ):
            focal_px, (x, y) = each.drawing.focal_px, each.drawing.axis_px
            camera, start_centre = Camera(focal_px, focal_px, x - 0.5, y - 0.5), np.array([0, 0, each.distance])
            centre = np.append(each.change[3:5] / focal_px, 1 + each.change[5]) * each.distance
            rotation = cv2.Rodrigues(each.change[:3])[0] @ each.rotation
            surface = centre[2] * (1 + (layers[7] - 0.5) * RELIEF_RANGE * 2 * each.half_side)
            depth = _measured(surface, layers[8] > 0.5, shown[0] > 0.5, centre[2], staged.rng)
            if (rng := staged.rng).random() < _LOOKALIKES:
                size = np.exp(rng.choice([-1, 1]) * rng.uniform(0.15, 0.7))
                depth, centre_by_depth = depth * np.float32(size), centre * size
            else:
                centre_by_depth = centre
            yield Trial(
                crop,
                depth,
                camera,
                each.obj,
                each.is_there,
                each.rotation,
                start_centre,
                rotation,
                centre,
                centre_by_depth,
            )


def _measured(surface: Array, is_object: Array, is_shown: Array, distance: float, rng: np.random.Generator) -> Array:
    """Put a slanted wall behind the object and its occluders before it, and add a sensor's ripples and holes."""

    def field(cells: int) -> Array:
        return cv2.resize(rng.normal(size=(cells, cells)), surface.shape)

    wall = distance + np.maximum(rng.uniform(0, 2.5) + 0.8 * field(2), 0.2)
    occluder = distance - np.maximum(rng.uniform(0.5, 2) + 0.2 * field(5), 0.4)
    depth = np.where(is_shown, surface, np.where(is_object, occluder, wall))
    depth *= rng.normal(1, 0.005) + rng.uniform(0.0005, 0.003) * (field(6) + field(30))
    return np.where(field(10) < rng.uniform(0.3, 3), depth, 0).astype(np.float32)
