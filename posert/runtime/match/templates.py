"""An object's views from all sides, as templates. They are drawn from its shape, so a model stores nothing more."""

from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import cv2
import numpy as np

from posert.arrays import Array
from posert.codebooks import grid
from posert.geometry import rotations
from posert.model.model import ObjectModel
from posert.render.shape import Shape
from posert.render.splat import draw
from posert.runtime.match import colours, polar
from posert.runtime.match.features import Features, features_of, pooled, tones

_VIEWS, _SPACING_DEG = 200, 14.0
_DISTANCE_RADII = 9.0
_DRAWN_PX, _TILE_PX = 48, 40
_OUTLINE, _CREASE = 0.2, 0.1  # as steps in tone
_USUAL_GREY, _CONTRAST_WEIGHT = 100, 3.0
_CLUTTER = 0.7  # the edge strength that an object is taken to hide
_SHOWN = (0.5, 0.4, 0.3, 0.4, 0.4)  # how much a photograph shows of each feature: the directions, then the others
_DIRECTIONS = np.stack([np.cos(polar.ANGLES), np.sin(polar.ANGLES)])
_SIDES = (np.array([2, 3, 0, 1]) * polar.SPOKES // 4 - np.arange(polar.SPOKES)[:, None]) % polar.SPOKES


class Templates(NamedTuple):
    """Each view fills its window: the smallest circle around its outline. Any first few views are evenly spread."""

    spectra: Array
    """What each view adds to a window that holds only clutter."""
    views_xyzw: Array
    radii_m: Array
    """(views,) the circles' radii."""
    middles: Array
    """(views, 2) where the object's middle is in the circle, in radii."""
    reaches: Array
    """(rolls, views, 4) how far the outline goes left, up, right and down, in radii."""
    palette: Array | None


_drawn: WeakKeyDictionary[ObjectModel, dict[bool, Templates]] = WeakKeyDictionary()


def templates_of(obj: ObjectModel, *, grey: bool) -> Templates:
    """Return the templates of an object that has a shape, for colour frames or grey, drawing them the first time."""
    if grey not in (drawn := _drawn.setdefault(obj, {})):
        shape = obj.shape
        assert shape is not None
        if grey and shape.colours_bgr is not None:
            greys = cv2.cvtColor(shape.colours_bgr[:, None], cv2.COLOR_BGR2GRAY)
            shape = replace(shape, colours_bgr=greys.repeat(3, 1))
        drawn[grey] = _templates(shape, _views(obj))
    return drawn[grey]


def _views(obj: ObjectModel) -> Array:
    """Spread views as far down as the codebook's go, each as far as can be from those before it."""
    views = grid.distinct_views(grid.view_grid(_VIEWS), obj.spec.symmetry, _SPACING_DEG)
    if obj.codebook:
        lowest = rotations.to_matrix(obj.codebook.quaternions_xyzw())[:, 2, 2].max()
        views = views[rotations.to_matrix(views)[:, 2, 2] < lowest + 0.1]
    directions, order = rotations.to_matrix(views)[:, 2], [0]
    nearest = directions @ directions[0]
    for _ in views[1:]:
        order.append(int(nearest.argmin()))
        nearest = np.maximum(nearest, directions @ directions[order[-1]])
    return views[order]


def _templates(shape: Shape, views_xyzw: Array) -> Templates:
    drawn = [_tile(shape, rotation) for rotation in rotations.to_matrix(views_xyzw)]
    tiles, radii_m, middles, reaches = (np.array(column) for column in zip(*drawn, strict=True))
    sheet = tiles.reshape(-1, _TILE_PX, tiles.shape[-1])
    mask = sheet[..., 3]
    seen, covered = features_of(sheet[..., :3], mask * _OUTLINE, sheet[..., 4:7] * _CREASE), pooled(mask)
    added = Features(
        seen.directions * np.repeat(np.array(_SHOWN[:2], np.float32), 2),
        (seen.strength - _CLUTTER * covered) * _SHOWN[2],
        (seen.brightness + _contrast(shape) * covered) * _SHOWN[3],
        covered * (_SHOWN[4] * (shape.colours_bgr is not None)),
    )
    windows = np.outer(np.arange(len(tiles)), [0, _TILE_PX, 0]) + [_TILE_PX / 2, _TILE_PX / 2, polar.RADIUS_PX]
    palette = None if shape.colours_bgr is None else colours.palette(shape.colours_bgr)
    return Templates(added.spectra(windows), views_xyzw, radii_m, middles, reaches[:, _SIDES].swapaxes(0, 1), palette)


def _contrast(shape: Shape) -> float:
    """Return how much brighter than usual surroundings an object is."""
    if shape.colours_bgr is None:
        return 0.0
    ours, usual = (
        tones(each)[..., 0].mean() for each in (shape.colours_bgr[None], np.full((1, 1, 3), _USUAL_GREY, "u1"))
    )
    return _CONTRAST_WEIGHT * float(ours - usual)


def _tile(shape: Shape, rotation: Array) -> tuple[Array, float, Array, Array]:
    """Return a view's tones about their mean, mask and normals; then its radius, its middle and its reaches."""
    distance_m = _DISTANCE_RADII * shape.radius_m
    drawing = draw(shape, rotation, distance_m, _DRAWN_PX, 1.05)
    mask = drawing.mask[..., None] / np.float32(255)
    paint = np.zeros((_DRAWN_PX, _DRAWN_PX, 3), np.float32)
    if shape.colours_bgr is not None:
        paint = tones(shape.colours_bgr.take(drawing.surfels, 0, mode="clip"))
        paint -= np.array(cv2.mean(paint, drawing.mask)[:3], np.float32)
    hull = shape.centred_hull_m @ rotation.T + [0, 0, distance_m]
    outline = (hull[:, :2] / hull[:, 2:] * drawing.focal_px).astype(np.float32)
    circle, radius_px = cv2.minEnclosingCircle(outline)
    centre, scale = np.array(circle), polar.RADIUS_PX / radius_px
    warp = np.column_stack([np.eye(2) * scale, _TILE_PX / 2 - scale * (centre + drawing.axis_px - 0.5)])
    layers = np.dstack([paint * mask, mask]), (drawing.surface - np.float32(128)) / 127
    tile = np.dstack([cv2.warpAffine(cv2.GaussianBlur(each, (3, 3), 0.6), warp, (_TILE_PX,) * 2) for each in layers])
    reaches = ((outline - centre) @ _DIRECTIONS).max(0) / radius_px
    return tile, radius_px / drawing.focal_px * distance_m, -centre / radius_px, reaches.astype(np.float32)
