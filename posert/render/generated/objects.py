"""Generated objects: clutter, occluders and look-alikes."""

import numpy as np

from posert.arrays import Array
from posert.geometry import rotations
from posert.render.generated.patterns import pattern, random_colour
from posert.render.mesh import Mesh

_RINGS, _SEGMENTS = 14, 20
_VERTICES = _RINGS * (_SEGMENTS + 1)


def random_object(rng: np.random.Generator, colour_bgr: Array | None = None, machined_share: float = 0.0) -> Mesh:
    """Return a few rounded, boxy or turned parts stuck together, about 10 cm across.

    With `colour_bgr`, from 0 to 1, most of the object has that colour.
    A `machined_share` of the parts have sharp edges, and many of those a hole or a hollow.
    """

    def part() -> Array:
        return _machined_part(rng) if machined_share and rng.random() < machined_share else _part(rng)

    main = random_colour(rng) / 255 if colour_bgr is None else colour_bgr
    printed = rng.random() < (0.55 if colour_bgr is None else 0.25)
    count = int(rng.choice([1, 2, 3, 4, 5, 7] if printed else [2, 3, 4, 5, 7]))
    parts, colours, textures = [part()], [], []
    for _ in range(count - 1):
        aligned = rng.random() < 0.5
        turn = rng.integers(0, 2, 3) * np.eye(3)[rng.integers(3)] * np.pi / 2 if aligned else rng.normal(0, 2, 3)
        joint = parts[rng.integers(len(parts))][rng.integers(_VERTICES)]
        parts.append(part() * rng.uniform(0.3, 0.9) @ rotations.to_matrix(rotations.from_rotvec(turn)) + joint)
    for index in range(count):
        is_printed = printed and (index == 0 or rng.random() < 0.3)
        colours.append(np.ones(3) if is_printed else main if rng.random() < 0.75 else random_colour(rng) / 255)
        textures.append(0 if is_printed else -1)
    return _assembled(parts, colours, textures, rng)


def random_grasper(rng: np.random.Generator) -> Mesh:
    """Return a palm with fingers: a hand of any skin colour, or a gripper in black, metal or paint."""
    is_hand = rng.random() < 0.5
    skin = np.array([0.55, 0.66, 0.9]) * rng.uniform(0.3, 1.1) * np.exp(rng.normal(0, 0.06, 3))
    parts = [_resized(_part(rng), [1, 0.4, 0.8])]
    for across in np.linspace(-0.85, 0.85, 5 if is_hand else rng.integers(2, 4)):
        finger = _resized(_part(rng), [0.18, rng.uniform(0.15, 0.3), rng.uniform(0.7, 1.1)])
        turn = rotations.to_matrix(rotations.from_rotvec(rng.normal(0, 0.2 if is_hand else 0.03, 3)))
        parts.append(finger @ turn + [across, 0, 1.4])
    shades = [np.full(3, rng.uniform(0.03, 0.25)), np.full(3, rng.uniform(0.4, 0.9)), random_colour(rng) / 255]
    colours = [skin.clip(0, 1) if is_hand else shades[rng.choice(3, p=[0.55, 0.3, 0.15])] for _ in parts]
    return _assembled(parts, colours, [-1] * len(parts), rng)


def _resized(points: Array, half_sides: list[float]) -> Array:
    scaled: Array = points / np.abs(points).max(0) * half_sides
    return scaled


def _assembled(parts: list[Array], colours_bgr: list[Array], textures: list[int], rng: np.random.Generator) -> Mesh:
    """Join parts, each a grid of rings and segments, with a colour and a texture number each."""
    grid = np.arange(_VERTICES).reshape(_RINGS, -1)
    a, b, c, d = grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:], grid[1:, :-1]
    faces = np.concatenate([np.stack([a, b, c], -1), np.stack([a, c, d], -1)]).reshape(-1, 3)
    uv = np.stack(np.meshgrid(np.linspace(0, 0.999, _SEGMENTS + 1), np.linspace(0, 0.999, _RINGS)), -1).reshape(-1, 2)
    return Mesh(
        np.concatenate(parts) * 0.04,
        np.concatenate([faces + index * grid.size for index in range(len(parts))]),
        np.repeat(np.array(colours_bgr, np.float32), len(faces), 0)[:, None].repeat(3, 1),
        np.tile(uv[faces], (len(parts), 1, 1)).astype(np.float32),
        (pattern(128, rng, int(rng.integers(5, 60))),),
        np.repeat(textures, len(faces)),
    )


def _machined_part(rng: np.random.Generator) -> Array:
    """Return the vertices of a block, plate, shaft, ring or cup: a stepped profile swept round a polygon."""
    corners = rng.choice([4, 4, 4, 5, 10, _SEGMENTS, _SEGMENTS])
    angles = np.linspace(0, 2 * np.pi, corners + 1) + np.pi / 4
    radii = np.resize(1 - rng.uniform(0, 0.6, corners) * (corners < _SEGMENTS and rng.random() < 0.4), corners + 1)
    places = np.linspace(0, corners, _SEGMENTS + 1)
    x, y = (np.interp(places, np.arange(corners + 1), radii * wave(angles)) for wave in (np.cos, np.sin))
    bore, step = rng.uniform(0.3, 0.88) * (rng.random() < 0.45), rng.uniform(0.4, 1) if rng.random() < 0.35 else 1
    floor, shoulder = rng.choice([-1, -0.85]), rng.uniform(-0.3, 0.7)
    bore, inner = bore * step, bore * step * (floor == -1)
    widths = [inner, (inner + 1) / 2, 1, 1, 1, 1, 1, step, step, step, (step + bore) / 2, bore, bore, inner]
    heights = np.array([-1, -1, *np.linspace(-1, shoulder, 5), shoulder, (shoulder + 1) / 2, 1, 1, 1, floor, floor])
    heights[-2:] = floor if bore else 1
    points = np.stack([np.outer(widths, x), np.outer(widths, y), np.outer(heights, x * 0 + 1)], -1).reshape(-1, 3)
    across = rng.uniform(0.3, 1.1)
    scaled: Array = points * [across, across if rng.random() < 0.5 else rng.uniform(0.15, 1.1), rng.uniform(0.08, 1.2)]
    return scaled


def _part(rng: np.random.Generator) -> Array:
    """Return the vertices of a superquadric, tapered, waisted and bent."""

    def squared_off(angles: Array, roundness: float) -> tuple[Array, Array]:
        cosine, sine = np.cos(angles), np.sin(angles)
        radius = (np.abs(cosine) ** (2 / roundness) + np.abs(sine) ** (2 / roundness)) ** (-roundness / 2)
        return radius * cosine, radius * sine

    width, z = squared_off(np.linspace(-np.pi / 2, np.pi / 2, _RINGS), float(rng.choice([0.1, 0.4, 1.0])))
    x, y = squared_off(np.linspace(0, 2 * np.pi, _SEGMENTS + 1) + np.pi / 4, float(rng.choice([0.1, 0.5, 1.0, 1.0])))
    taper, waist, bend = rng.normal(0, 0.25, 3) * (rng.random(3) < 0.4)
    width = width * np.maximum(1 + taper * z + waist * np.cos(3 * z + rng.uniform(0, 6)), 0.1)
    points = np.stack([np.outer(width, x) + 2 * bend * z[:, None] ** 2, np.outer(width, y), np.outer(z, x * 0 + 1)], -1)
    scaled: Array = points.reshape(-1, 3) * rng.uniform([0.2, 0.3, 0.5], [0.9, 0.9, 1.3])
    return scaled
