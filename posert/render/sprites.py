"""Unlit views, drawn once, that training lights and places afresh for every sample."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from posert.arrays import Array
from posert.geometry import rotations
from posert.render.generated.objects import random_object
from posert.render.mesh import Mesh
from posert.render.raycast import Renderer
from posert.render.views import CloseUp, close_up

RELIEF_RANGE = 4.0
"""The span of the relief channel, in sprite sides."""


class Sprites(NamedTuple):
    """Square pictures of one object. Sprite coordinates run from -1 to 1."""

    pixels: Array
    """(n, channels, size, size) uint8. Renders: albedo, normals, openness, relief, mask. Photographs: BGR, relief."""
    quaternions_xyzw: Array
    """(n, 4) object to the sprite's camera."""
    outlines: Array
    """(n, 32, 2) points around the whole object."""
    axes: Array
    """(n, 2) where the optical axis meets the sprite."""
    half_sides: Array
    """(n,) half the sprite's side on the plane z = 1; 0 if unknown."""
    distances_radii: Array
    """(n,) from the camera to the object's middle; 0 if unknown."""


def draw_sprites(
    mesh: Mesh,
    views_xyzw: Array,
    size_px: int,
    seed: int,
    supersample: int = 1,
    range_radii: tuple[float, float] = (4, 24),
    paint: Callable[[int, CloseUp], Array] | None = None,
) -> Sprites:
    """Draw a mesh at each rotation, from near and from far. `paint` gives each view, by its number, another albedo."""
    renderer, rng = Renderer(mesh), np.random.default_rng(seed)
    pixels, outlines, axes, half_sides = [], [], [], []
    distances = range_radii[0] * (range_radii[1] / range_radii[0]) ** rng.random(len(views_xyzw))
    for index, (view, distance) in enumerate(zip(views_xyzw, distances.tolist(), strict=True)):
        shot = close_up(renderer, view, distance, size_px, supersample)
        surface, half_side = shot.surface, size_px / 2 / shot.camera.fx
        relief = (surface.depth_m / shot.distance_m - 1) / (2 * half_side) * (surface.mask > 0)
        # A point that lies deeper than its surroundings gets less ambient light.
        around, cover = (
            cv2.GaussianBlur(image, (0, 0), size_px / 14) for image in (relief * surface.mask, surface.mask)
        )
        openness = 1 - 7 * (relief - around / (cover + 1e-4)).clip(0, 0.12)
        albedo = paint(index, shot) if paint else surface.albedo_bgr
        layers = [albedo, surface.normals / 2 + 0.5, openness, relief / RELIEF_RANGE + 0.5, surface.mask]
        pixels.append((np.dstack(layers).clip(0, 1) * 255 + 0.5).astype(np.uint8).transpose(2, 0, 1))
        axes.append((np.array([shot.camera.cx, shot.camera.cy]) + 0.5) * 2 / size_px - 1)
        outlines.append(shot.outline / half_side + axes[-1])
        half_sides.append(half_side)
    return Sprites(np.array(pixels), views_xyzw, np.array(outlines), np.array(axes), np.array(half_sides), distances)


def draw_clutter(seed: int, colour_bgr: Array | None, bunches: int, size_px: int) -> Sprites:
    """Generate an object, and draw it in bunches of four near views, which give training its pairs at little cost."""
    rng = np.random.default_rng(seed)
    centres = rotations.normalise(rng.normal(size=(bunches, 1, 4)))
    views = rotations.multiply(rotations.from_rotvec(rng.normal(0, 0.16, (bunches, 4, 3))), centres)
    return draw_sprites(random_object(rng, colour_bgr), views.reshape(-1, 4), size_px, seed)
