"""Painting a category's CAD models as its photographs show the real thing."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from posert.arrays import Array
from posert.geometry import rotations
from posert.render.generated.variants import random_variant
from posert.render.mesh import Mesh
from posert.render.sprites import Sprites, draw_sprites
from posert.render.views import CloseUp

_VIEW_NOISE_DEG = (16, 5, 3)
_RANGE_RADII = (2.8, 20)
_PROJECTED_SHARE = 0.55
_MOST_MISFIT = 0.3  # of the log of a box's aspect; with more, the photograph shows another shape, or only a part
_UNSHADING = 0.65  # a photograph's colours are shaded already, and would come out too dark
_INSET = 0.94  # keeps the photograph's background off the model's rim


class Donor(NamedTuple):
    """A photographed object, which lends a render its viewpoint and its paint."""

    box_bgr: Array
    """(h, w, 3) uint8, what its box holds."""
    quaternion_xyzw: Array


def draw_category(models: Sequence[Mesh], donors: Sequence[Donor], size_px: int, seed: int) -> Sprites:
    """Make one new member of a category, and draw it from near each donor's viewpoint."""
    rng = np.random.default_rng(seed)
    mesh = random_variant(models, rng)
    angles = rotations.to_angles(np.array([donor.quaternion_xyzw for donor in donors]))
    views = rotations.from_angles(angles + rng.normal(0, _VIEW_NOISE_DEG, angles.shape))

    def paint(index: int, shot: CloseUp) -> Array:
        rows, columns = np.nonzero(shot.surface.mask)
        rays = np.column_stack([shot.camera.unproject(np.column_stack([columns, rows])), np.ones(len(rows))])
        seen = rays * shot.surface.depth_m[rows, columns, None] - [0, 0, shot.distance_m]
        points, albedo = seen @ rotations.to_matrix(views[index]), shot.surface.albedo_bgr.copy()
        colours = _projected(mesh, points, donors[index], shot.distance_m) if rng.random() < _PROJECTED_SHARE else None
        if colours is None:
            colours = _by_parts(points / mesh.bounds_m[1], albedo[rows, columns], donors[index], rng)
        albedo[rows, columns] = colours**_UNSHADING
        return albedo

    return draw_sprites(mesh, views, size_px, seed, range_radii=_RANGE_RADII, paint=paint)


def _projected(mesh: Mesh, points: Array, donor: Donor, distance: float) -> Array | None:
    """Project the photograph onto the model, and mirror it onto the far side. Gives nothing if it does not fit."""
    rotation = rotations.to_matrix(donor.quaternion_xyzw)
    if abs(rotation[2, 0]) > 0.35:  # seen from more nearly ahead, both sides show
        points = np.column_stack([np.abs(points[:, 0]) * -np.sign(rotation[2, 0]), points[:, 1:]])
    outline, flat = (
        placed[:, :2] / (placed[:, 2:] + distance) for placed in (mesh.hull_m @ rotation.T, points @ rotation.T)
    )
    size, (height, width) = np.ptp(outline, axis=0) + 1e-9, donor.box_bgr.shape[:2]
    if abs(np.log(size[0] / size[1] * height / width)) > _MOST_MISFIT:
        return None
    return _read(donor, ((flat - outline.min(0)) / size * 2 - 1) * _INSET)


def _by_parts(points: Array, codes: Array, donor: Donor, rng: np.random.Generator) -> Array:
    """Give parts colours from the photograph's middle, then add stripes, rows of windows and some of its grain."""
    palette = _read(donor, rng.normal(0, 0.33, (8, 2)))
    palette[rng.random(8) < 0.15] = rng.uniform(0.03, 0.2)  # rubber and glass
    is_body = codes[:, 1] > rng.uniform(0.01, 0.15)
    colours: Array = palette[(codes[:, 0] * np.where(is_body, 1.99, 7.99)).astype(int)]
    for colour in palette[2 : 2 + rng.integers(4)]:
        is_on = is_body & (np.abs(points[:, 2] - rng.uniform(-1, 0.8)) < rng.uniform(0.02, 0.25))
        if rng.random() < 0.4:
            is_on &= np.cos(points[:, 1] * rng.uniform(8, 50)) > rng.uniform(-0.8, 0.3)
        colours[is_on] = colour
    grain = _read(donor, 0.5 * np.column_stack([points[:, 1] + 0.5 * np.abs(points[:, 0]), -points[:, 2]]))
    mixed: Array = colours + (grain - colours) * rng.random() ** 2
    return mixed


def _read(donor: Donor, places: Array) -> Array:
    """Return (n, 3) colours from 0 to 1, at places in the donor's box that run from -1 to 1."""
    size_wh = np.array(donor.box_bgr.shape[1::-1])
    x, y = ((places + 1) / 2 * size_wh).astype(int).clip(0, size_wh - 1).T
    colours: Array = donor.box_bgr[y, x] / np.float32(255)
    return colours


def without_objects(image_bgr: Array, boxes_xyxy: Array, size_px: int) -> Array:
    """Return a photograph as a square of scenery, with its boxes filled in from around them."""
    scenery = cv2.resize(image_bgr, (size_px, size_px), interpolation=cv2.INTER_AREA)
    holes = np.zeros((size_px, size_px), np.uint8)
    for left, top, right, bottom in (boxes_xyxy * size_px / np.tile(image_bgr.shape[1::-1], 2)).clip(0).astype(int):
        holes[top : bottom + 1, left : right + 1] = 1
    small, small_holes = (cv2.resize(each, (32, 32), interpolation=cv2.INTER_NEAREST) for each in (scenery, holes))
    filled = cv2.resize(cv2.inpaint(small, small_holes, 2, cv2.INPAINT_TELEA), (size_px, size_px))
    return np.where(holes[..., None], filled, scenery)
