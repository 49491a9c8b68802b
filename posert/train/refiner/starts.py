"""Wrong poses to start from, as a tracker, a codebook or a false detection would give them."""

from typing import NamedTuple

import cv2
import numpy as np

from posert.arrays import Array
from posert.render.shape import Shape

_KINDS = {
    "fine": 0.43,
    "coarse": 0.26,
    "jumped": 0.06,
    "misboxed": 0.05,
    "flipped": 0.06,
    "turned": 0.05,
    "other": 0.06,
    "absent": 0.03,
}


class Start(NamedTuple):
    """A pose in a sprite's camera, which looks straight at the true middle."""

    rotation: Array
    centre: Array


def pick_kinds(count: int, rng: np.random.Generator) -> list[str]:
    """Choose what is wrong with each start."""
    return [str(kind) for kind in rng.choice(list(_KINDS), count, p=list(_KINDS.values()))]


def random_start(
    kind: str, true: Shape, drawn: Shape, rotation: Array, distance: float, rng: np.random.Generator
) -> Start:
    """Disturb a true rotation and distance. Both shapes have a radius of 1."""
    if kind == "fine":
        size = rng.uniform(0.1, 1) ** 1.5
        shift = rng.normal(0, [0.05, 0.05, 0.03 * distance]) * (0.5 * size + 0.6 * rng.random())
        return Start(_turn(9 * size, rng) @ rotation, shift + [0, 0, distance])
    if kind == "jumped":
        shift = rng.normal(0, [0.33, 0.33, 0.04 * distance]).clip(-0.7, 0.7)
        return Start(_turn(rng.uniform(0, 16), rng) @ rotation, shift + [0, 0, distance])
    if kind == "flipped":
        axis = np.eye(3)[rng.integers(3)] * rng.choice([np.pi, np.pi, np.pi / 2])
        start = _turn(rng.uniform(0, 12), rng) @ rotation @ cv2.Rodrigues(axis)[0]
    else:
        angle_deg = rng.uniform(45, 180) if kind in ("turned", "other") else 4 + 36 * rng.random() ** 1.8
        start = _turn(angle_deg, rng) @ rotation
    # A start is placed in a box, so its outline is about right however wrong its rotation is.
    (true_middle, true_size), (middle, size_xy) = _box(true, rotation), _box(drawn, start)
    error = 3.5 if kind == "misboxed" else rng.uniform(0.2, 1.5)
    zoom = (
        np.linalg.norm(size_xy) / np.linalg.norm(true_size) * np.exp(np.clip(rng.normal(0, 0.055 * error), -0.4, 0.4))
    )
    shift = (true_middle + rng.normal(0, 0.03 * error, 2) * true_size.max()) * zoom - middle
    return Start(start, np.append(shift, max(distance * zoom, 2.0)))


def _turn(angle_deg: float, rng: np.random.Generator) -> Array:
    axis = rng.normal(0, [1, 1, 0.7])
    turn: Array = cv2.Rodrigues(axis * (np.radians(angle_deg) / np.linalg.norm(axis)))[0]
    return turn


def _box(shape: Shape, rotation: Array) -> tuple[Array, Array]:
    flat = rotation[:2] @ shape.hull_m.T
    low, high = flat.min(1), flat.max(1)
    return (low + high) / 2, high - low
