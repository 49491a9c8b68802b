"""Generated pictures, for backgrounds and for the surfaces of generated objects."""

import cv2
import numpy as np

from posert.arrays import Array

_LETTERS = np.array(list("ABCDEFGHKMNORSTWabcdeghkmnoprstu0123456789  "))


def random_colour(rng: np.random.Generator) -> Array:
    """Return BGR from 0 to 255: mostly muted, as in a room, and sometimes vivid."""
    hsv = [rng.uniform(0, 360), rng.random() ** rng.choice([0.6, 2.0, 5.0]), rng.uniform(0.02, 1) ** 0.7]
    colour: Array = cv2.cvtColor(np.array([[hsv]], np.float32), cv2.COLOR_HSV2BGR)[0, 0] * 255.0
    return colour


def clouds(size_px: int, rng: np.random.Generator) -> Array:
    """Return (size_px, size_px, 3) noise of unit deviation with the falling spectrum of a photograph."""
    noise, slope, tint = np.zeros((2, 2, 3), np.float32), rng.uniform(0.45, 1.0), rng.uniform(0, 0.5)
    for octave in range(1, int(np.log2(size_px)) + 1):
        side = 2**octave
        detail = rng.standard_normal((side, side, 1), np.float32)
        if side <= 32:
            detail = detail + tint * rng.standard_normal((side, side, 3), np.float32)
        noise = cv2.resize(noise, (side, side), interpolation=cv2.INTER_CUBIC) + detail * np.float32(slope**octave)
    resized: Array = cv2.resize(noise / noise.std(), (size_px, size_px))
    return resized


def pattern(size_px: int, rng: np.random.Generator, shapes: int) -> Array:
    """Return a uint8 picture of overlapping shapes, cables, print and grids at all scales."""
    palette = [random_colour(rng) for _ in range(rng.integers(2, 20))]
    palette += [np.full(3, 235.0), np.full(3, 20.0)] * int(rng.integers(0, 7))
    image: Array = np.full((size_px, size_px, 3), palette[0], np.uint8)
    for radius in np.sort(size_px * rng.uniform(0.015, 0.06) / rng.uniform(0.02, 1, shapes))[::-1]:
        colour = (palette[rng.integers(len(palette))] * rng.uniform(0.7, 1.15)).clip(0, 255).tolist()
        _draw_shape(image, rng.uniform(0, size_px, 2), min(radius, size_px / 2), colour, rng)
    turn = cv2.getRotationMatrix2D((size_px / 2, size_px / 2), rng.uniform(0, 360), 1)
    image = cv2.warpAffine(image, turn, (size_px, size_px), borderMode=cv2.BORDER_REFLECT)
    shaded: Array = image * (1 + rng.uniform(0.03, 0.25) * clouds(size_px, rng))
    return shaded.clip(0, 255).astype(np.uint8)


def background(size_px: int, seed: int) -> Array:
    """Return a pattern, anything from bare to crowded."""
    rng = np.random.default_rng(seed)
    return pattern(size_px, rng, int(300 ** rng.uniform(0.4, 1)))


def _draw_shape(image: Array, centre: Array, radius: float, colour: list[float], rng: np.random.Generator) -> None:
    kind, at, angle = rng.random(), (int(centre[0]), int(centre[1])), rng.uniform(0, 180)
    if kind < 0.25:
        cv2.ellipse(image, at, (int(radius), int(radius * rng.uniform(0.2, 1))), angle, 0, 360, colour, -1, cv2.LINE_AA)
    elif kind < 0.5:
        corners = cv2.boxPoints((at, (2 * radius, 2 * radius * rng.uniform(0.05, 1)), angle))
        cv2.fillPoly(image, [corners.astype(np.int32)], colour, cv2.LINE_AA)
    elif kind < 0.7:
        corners = centre + rng.normal(0, radius * 0.7, (rng.integers(3, 7), 2))
        cv2.fillPoly(image, [corners.astype(np.int32)], colour, cv2.LINE_AA)
    elif kind < 0.8:
        heading = np.cumsum(rng.normal(rng.normal(0, 0.15), 0.2, 24)) + angle
        path = centre + np.cumsum(np.stack([np.cos(heading), np.sin(heading)], 1), 0) * radius / 3
        cv2.polylines(image, [path.astype(np.int32)], False, colour, int(rng.integers(1, 4)), cv2.LINE_AA)
    elif kind < 0.9:
        text = "".join(rng.choice(_LETTERS, rng.integers(2, 12)))
        cv2.putText(image, text, at, cv2.FONT_HERSHEY_SIMPLEX, radius / 25 + 0.2, colour, 1 + int(radius / 14))
    else:
        region = image[at[1] : at[1] + int(2 * radius) + 2, at[0] : at[0] + int(2 * radius) + 2]
        cells = (rng.random(rng.integers(1, 8, 2)) < 0.5).astype(np.uint8)
        region[cv2.resize(cells, region.shape[1::-1], interpolation=cv2.INTER_NEAREST) > 0] = colour
