"""Rough poses anywhere in a frame, from templates: ever dearer filters on ever fewer windows."""

from collections.abc import Sequence

import numpy as np

from posert.arrays import Array
from posert.geometry import boxes
from posert.model.model import ObjectModel
from posert.runtime.estimate import Estimate
from posert.runtime.match import colours, pyramid
from posert.runtime.match.filters import Filters, best_starts
from posert.runtime.match.templates import Templates, templates_of
from posert.runtime.observation import Observation

_CLUTTER_WINDOWS, _ROUGH_WINDOWS, _BATCH = 500, 3000, 500
_PLACES, _SAME_PLACE_IOU, _ROTATIONS = 48, 0.55, 3
_SIZE_BONUS = 0.06  # for each level: there are fewer large windows, so fewer of them score well by chance
_RUNNER_UP = 0.92  # a place's next rotation gives way to other places' best
_BONUS_LEVELS = 7
_SHIFTS = ((0, 0), (-1.5, -1.5), (-1.5, 1.5), (1.5, -1.5), (1.5, 1.5))
_NEARBY = np.array([(0, x, y, growth) for growth in (-1.2, 0, 1.2) for x, y in _SHIFTS], np.float32)
_DEPTH_SLACK = 1.3
_PROBES = np.array([(x, y) for x in (0.3, 0.5, 0.7) for y in (0.3, 0.5, 0.7)])


def match_frame(
    observation: Observation, levels: Sequence[pyramid.Level], obj: ObjectModel, taken_xyxy: Array
) -> list[Estimate]:
    """Return starts, best first, away from boxes that are taken."""
    assert observation.camera is not None
    templates, windows = templates_of(obj, grey=observation.is_grey), pyramid.all_windows(levels)
    if templates.palette is not None:
        cube = colours.likelihoods(templates.palette, colours.histogram(levels[0].picture_bgr))
        levels = [level.coloured(cube) for level in levels]
    clutter = pyramid.spectra(levels, windows[np.linspace(0, len(windows) - 1, _CLUTTER_WINDOWS).astype(int)])
    filters = Filters(templates.spectra, clutter)

    def scored(some: Array, *, rough: bool) -> Array:
        scores = filters.scores(pyramid.spectra(levels, some), rough=rough)
        scores *= _bonus(some)[:, None]
        return scores

    scores = pyramid.round_scores(levels, filters.round_weights)
    scores = (scores - scores.mean()) * _bonus(windows)
    order = np.argsort(-scores)[: 4 * _ROUGH_WINDOWS]
    circles = pyramid.circles(levels, windows[order])
    is_open = _suits_depth(observation, templates, circles) & (boxes.iou(circles, taken_xyxy) < 0.5).all(1)
    windows = windows[np.sort(order[is_open][:_ROUGH_WINDOWS])]
    scores = np.empty(len(windows))
    for first in range(0, len(windows), _BATCH):
        scores[first : first + _BATCH] = scored(windows[first : first + _BATCH], rough=True).max(0).max(1)

    starts: list[Estimate] = []
    for window in windows[_peaks(pyramid.circles(levels, windows), scores)]:
        nearby = window + _NEARBY
        circles = pyramid.circles(levels, nearby)
        for rank, start in enumerate(best_starts(obj, scored(nearby, rough=False), circles, observation, _ROTATIONS)):
            start.presence *= _RUNNER_UP**rank
            starts.append(start)
    return sorted(starts, key=lambda each: -each.presence)


def _bonus(windows: Array) -> Array:
    bonus: Array = 1 + _SIZE_BONUS * np.minimum(windows[:, 0], _BONUS_LEVELS)
    return bonus


def _peaks(circles_xyxy: Array, scores: Array) -> list[int]:
    left, peaks = np.argsort(-scores, kind="stable"), list[int]()
    while len(left) and len(peaks) < _PLACES:
        peaks.append(left[0])
        left = left[boxes.iou(circles_xyxy[left[:1]], circles_xyxy[left])[0] < _SAME_PLACE_IOU]
    return peaks


def _suits_depth(observation: Observation, templates: Templates, circles_xyxy: Array) -> Array:
    """Mark the windows that are of the object's size at some depth that is measured in them, or that have none."""
    if observation.depth_m is None or observation.camera is None:
        return np.ones(len(circles_xyxy), bool)
    size_px = circles_xyxy.dot(boxes.TO_SIZE)
    x, y = (circles_xyxy[:, None, :2] + _PROBES * size_px[:, None]).astype(int).transpose(2, 0, 1)
    height, width = observation.depth_m.shape
    radii_m = (
        observation.depth_m[y.clip(0, height - 1), x.clip(0, width - 1)] * size_px[:, :1] / (2 * observation.camera.fx)
    )
    fits = (radii_m > templates.radii_m.min() / _DEPTH_SLACK**2) & (radii_m < templates.radii_m.max() * _DEPTH_SLACK)
    suits: Array = fits.any(1) | (radii_m[:, len(_PROBES) // 2] == 0)
    return suits
