"""Whole frames with known poses."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from posert.arrays import Array
from posert.geometry import boxes
from posert.geometry.camera import Camera
from posert.render.raycast import Renderer
from posert.render.shading import lit_plainly


class Scene(NamedTuple):
    """A frame and its truth."""

    image_bgr: Array
    depth_m: Array
    """0 where only the background shows."""
    boxes_xyxy: Array


def draw_scene(placed: Sequence[tuple[Renderer, Array, Array]], camera: Camera, background_bgr: Array) -> Scene:
    """Draw renderers at (rotation, translation) poses over a background, nearer surfaces in front."""
    image, depth_m = background_bgr.copy(), np.zeros(background_bgr.shape[:2], np.float32)
    for renderer, rotation, translation_m in sorted(placed, key=lambda each: -each[2][2]):
        box = _box(renderer, rotation, translation_m, camera)
        left, top, right, bottom = (box + [-1, -1, 2, 2]).clip(0, np.tile(image.shape[1::-1], 2)).astype(int).tolist()
        if right > left and bottom > top:
            shifted = replace(camera, cx=camera.cx - left, cy=camera.cy - top)
            surface, window = (
                renderer.render(rotation, translation_m, shifted, (right - left, bottom - top), 2),
                np.s_[top:bottom, left:right],
            )
            in_front = (surface.mask > 0) & ((depth_m[window] == 0) | (surface.depth_m < depth_m[window]))
            image[window][in_front] = lit_plainly(surface, image[window] / np.float32(255))[in_front]
            solid = in_front & (surface.mask > 0.5)
            depth_m[window][solid] = surface.depth_m[solid]
    return Scene(image, depth_m, np.array([_box(*each, camera) for each in placed]))


def _box(renderer: Renderer, rotation: Array, translation_m: Array, camera: Camera) -> Array:
    return boxes.around(camera.project(renderer.mesh.hull_m @ rotation.T + translation_m)) + 0.5
