"""Rough poses for a box, from templates."""

from collections.abc import Sequence

import numpy as np

from posert.arrays import Array
from posert.geometry.crop import crop, face_boxes
from posert.model.model import ObjectModel
from posert.runtime.estimate import Estimate
from posert.runtime.match import colours, polar
from posert.runtime.match.features import features_of, pooled, tones
from posert.runtime.match.filters import Filters, best_starts
from posert.runtime.match.templates import templates_of
from posert.runtime.observation import Observation

_CROP_PX, _BOX_PX = 84, 28
_MIDDLE = (_CROP_PX - 1) / 2
_SHIFTS = [(x, y) for x in range(-2, 3) for y in range(-2, 3) if abs(x) + abs(y) < 3]
# A box may be loose, or hold only what shows of its object.
_WINDOWS = np.array(
    [(_MIDDLE + 2.2 * x, _MIDDLE + 2.2 * y, radius) for radius in (11.8, 13.2, 14.7, 16.4, 18.4) for x, y in _SHIFTS]
)
_AROUND = np.array([(x, y, polar.RADIUS_PX) for x in range(10, _CROP_PX - 6, 6) for y in range(10, _CROP_PX - 6, 6)])
_CIRCLES = (np.tile(_WINDOWS[:, :2] - _MIDDLE, 2) + _WINDOWS[:, 2:] * [-1, -1, 1, 1]) / (_CROP_PX / 2)
_BOX_WEIGHT = 0.3


def match_box(observation: Observation, objects: Sequence[ObjectModel], box_xyxy: Array, count: int) -> list[Estimate]:
    """Return the `count` most likely starts among some objects that have shapes, best first. It needs a camera."""
    assert observation.camera is not None
    faced = face_boxes(box_xyxy[None], observation.camera, _CROP_PX / _BOX_PX)
    picture = crop(observation.pixels_bgr, faced, _CROP_PX)[0]
    features, around = features_of(tones(picture)), colours.histogram(picture)
    size = box_xyxy[2:] - box_xyxy[:2]
    shifts = _WINDOWS[:, :2] - _MIDDLE
    wanted = (np.tile(size / size.max() * _BOX_PX / 2, 2) + np.hstack([shifts, -shifts])) / _WINDOWS[:, 2:]
    wanted = wanted.astype(np.float32)
    circles = faced._replace(rays=faced.rays.repeat(len(_CIRCLES), 0)).boxes_in_frame(_CIRCLES)
    starts = []
    for obj in objects:
        templates, seen = templates_of(obj, grey=observation.is_grey), features
        if templates.palette is not None:
            likelihood = colours.look_up(picture, colours.likelihoods(templates.palette, around))
            seen = features._replace(likelihood=pooled(likelihood))
        windows, clutter = np.split(seen.spectra(np.vstack([_WINDOWS, _AROUND])), [len(_WINDOWS)], 1)
        scores = Filters(templates.spectra, clutter).scores(windows)
        scores -= _BOX_WEIGHT * _squared_distances(wanted, templates.reaches)
        starts += best_starts(obj, scores, circles, observation, count)
    return sorted(starts, key=lambda each: -each.presence)[:count]


def _squared_distances(wanted: Array, reaches: Array) -> Array:
    """Take (windows, 4) and (rolls, views, 4) to (rolls, windows, views)."""
    distances: Array = -2 * wanted @ reaches.transpose(0, 2, 1)
    distances += np.square(wanted).sum(1)[:, None]
    distances += np.square(reaches).sum(2)[:, None]
    return distances
