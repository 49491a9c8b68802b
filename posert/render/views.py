"""Close-up views of a mesh or of its surfels, for training and for codebooks."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from posert.arrays import Array
from posert.geometry import rotations
from posert.geometry.camera import Camera
from posert.render.shading import Surface
from posert.render.shape import Shape
from posert.render.splat import draw

if TYPE_CHECKING:
    from posert.render.raycast import Renderer

_UNPAINTED = 0.7
_OUTLINE_ANGLES = np.arange(32) * (2 * np.pi / 32)
_OUTLINE_DIRECTIONS = np.stack([np.cos(_OUTLINE_ANGLES), np.sin(_OUTLINE_ANGLES)])


class CloseUp(NamedTuple):
    """A square view that the object nearly fills, from a camera aimed at the mesh's centre."""

    surface: Surface
    camera: Camera
    outline: Array
    """(32, 2) extreme points of the object on the plane z = 1."""
    distance_m: float


def close_up(renderer: Renderer, q_xyzw: Array, distance_radii: float, size_px: int, supersample: int = 1) -> CloseUp:
    """Draw the mesh with a rotation, from a distance given in its own radii."""
    mesh, rotation = renderer.mesh, rotations.to_matrix(q_xyzw)
    distance_m = distance_radii * mesh.radius_m
    translation_m = np.array([0, 0, distance_m]) - rotation @ mesh.centre_m
    hull = mesh.hull_m @ rotation.T + translation_m
    flat = hull[:, :2] / hull[:, 2:]
    low, high = flat.min(0), flat.max(0)
    focal = (size_px - 3) / (high - low).max()
    cx, cy = (size_px - 1) / 2 - focal * (low + high) / 2
    camera = Camera(focal, focal, cx, cy)
    surface = renderer.render(rotation, translation_m, camera, (size_px, size_px), supersample)
    return CloseUp(surface, camera, _outline(flat), distance_m)


def drawn_close_up(shape: Shape, q_xyzw: Array, distance_radii: float, size_px: int) -> CloseUp:
    """Give the same view from surfels, with no ray caster."""
    rotation, distance_m = rotations.to_matrix(q_xyzw), distance_radii * shape.radius_m
    drawing = draw(shape, rotation, distance_m, size_px, size_px / (size_px - 3))
    mask = (drawing.mask > 0).astype(np.float32)
    albedo: Array = np.full(3, _UNPAINTED, np.float32)
    if shape.colours_bgr is not None:
        albedo = shape.colours_bgr.take(drawing.surfels, 0, mode="clip") / np.float32(255)
    normals = (drawing.surface[..., :3] - np.float32(128)) / 127
    depth_m = (1 + drawing.depth_px / drawing.focal_px) * distance_m * mask
    surface = Surface(albedo * mask[..., None], normals, depth_m.astype(np.float32), mask)
    camera = Camera(drawing.focal_px, drawing.focal_px, drawing.axis_px[0] - 0.5, drawing.axis_px[1] - 0.5)
    hull = shape.centred_hull_m @ rotation.T + [0, 0, distance_m]
    return CloseUp(surface, camera, _outline(hull[:, :2] / hull[:, 2:]), distance_m)


def _outline(flat: Array) -> Array:
    extremes: Array = flat[(flat @ _OUTLINE_DIRECTIONS).argmax(0)]
    return extremes
