"""Generated objects: clutter, occluders and look-alikes."""

import numpy as np

from posert.arrays import Array
from posert.geometry import rotations
from posert.render.mesh import Mesh
from posert.render.patterns import pattern, random_colour

_RINGS, _SEGMENTS = 14, 20


def random_object(rng: np.random.Generator, colour_bgr: Array | None = None) -> Mesh:
    """Return a few rounded, boxy or turned parts stuck together, about 10 cm across.

    With `colour_bgr`, from 0 to 1, most of the object has that colour.
    """
    main = random_colour(rng) / 255 if colour_bgr is None else colour_bgr
    printed = rng.random() < (0.55 if colour_bgr is None else 0.25)
    count = int(rng.choice([1, 2, 3, 4, 5, 7] if printed else [2, 3, 4, 5, 7]))
    grid = np.arange(_RINGS * (_SEGMENTS + 1)).reshape(_RINGS, -1)
    a, b, c, d = grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:], grid[1:, :-1]
    faces = np.concatenate([np.stack([a, b, c], -1), np.stack([a, c, d], -1)]).reshape(-1, 3)
    uv = np.stack(np.meshgrid(np.linspace(0, 0.999, _SEGMENTS + 1), np.linspace(0, 0.999, _RINGS)), -1).reshape(-1, 2)
    parts, colours, textures = [_part(rng)], [], []
    for _ in range(count - 1):
        aligned = rng.random() < 0.5
        turn = rng.integers(0, 2, 3) * np.eye(3)[rng.integers(3)] * np.pi / 2 if aligned else rng.normal(0, 2, 3)
        joint = parts[rng.integers(len(parts))][rng.integers(grid.size)]
        parts.append(_part(rng) * rng.uniform(0.3, 0.9) @ rotations.to_matrix(rotations.from_rotvec(turn)) + joint)
    for index in range(count):
        is_printed = printed and (index == 0 or rng.random() < 0.3)
        colours.append(np.ones(3) if is_printed else main if rng.random() < 0.75 else random_colour(rng) / 255)
        textures.append(0 if is_printed else -1)
    return Mesh(
        np.concatenate(parts) * 0.04,
        np.concatenate([faces + index * grid.size for index in range(count)]),
        np.repeat(np.array(colours, np.float32), len(faces), 0)[:, None].repeat(3, 1),
        np.tile(uv[faces], (count, 1, 1)).astype(np.float32),
        (pattern(128, rng, int(rng.integers(5, 60))),),
        np.repeat(textures, len(faces)),
    )


def _part(rng: np.random.Generator) -> Array:
    """Return the vertices of a superquadric, tapered, waisted and bent."""

    def squared_off(angles: Array, roundness: float) -> tuple[Array, Array]:
        cosine, sine = np.cos(angles), np.sin(angles)
        radius = (np.abs(cosine) ** (2 / roundness) + np.abs(sine) ** (2 / roundness)) ** (-roundness / 2)
        return radius * cosine, radius * sine

    width, z = squared_off(np.linspace(-np.pi / 2, np.pi / 2, _RINGS), rng.choice([0.1, 0.4, 1.0]))
    x, y = squared_off(np.linspace(0, 2 * np.pi, _SEGMENTS + 1) + np.pi / 4, rng.choice([0.1, 0.5, 1.0, 1.0]))
    taper, waist, bend = rng.normal(0, 0.25, 3) * (rng.random(3) < 0.4)
    width = width * np.maximum(1 + taper * z + waist * np.cos(3 * z + rng.uniform(0, 6)), 0.1)
    points = np.stack([np.outer(width, x) + 2 * bend * z[:, None] ** 2, np.outer(width, y), np.outer(z, x * 0 + 1)], -1)
    scaled: Array = points.reshape(-1, 3) * rng.uniform([0.2, 0.3, 0.5], [0.9, 0.9, 1.3])
    return scaled
