"""Close-up views of a mesh, for training and for codebooks."""

from typing import NamedTuple

import numpy as np

from posert.arrays import Array
from posert.geometry import rotations
from posert.geometry.camera import Camera
from posert.render.raycast import Renderer
from posert.render.shading import Surface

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
    return CloseUp(surface, camera, flat[(flat @ _OUTLINE_DIRECTIONS).argmax(0)], distance_m)
