"""From templates to filters that tell an object from the clutter around it, and from their scores to poses."""

import numpy as np

from posert.arrays import Array
from posert.codebooks import grid
from posert.geometry import rotations
from posert.geometry.crop import face_boxes
from posert.model.model import ObjectModel
from posert.runtime.estimate import Estimate
from posert.runtime.match import polar
from posert.runtime.match.templates import templates_of
from posert.runtime.observation import Observation

_SHRINKAGE, _LEAST_VARIANCE = 2.0, 1e-4
_QUIET = 10.0  # a window with less than this squared length holds next to nothing
_ROUGH_HARMONICS, _ROUGH_VIEWS = 6, 50
_SAME_MODE = np.cos(np.radians(28) / 2)
_ENTRIES_PER_MODE = 30


class Filters:
    """Linear discriminants between templates and some windows of clutter, from the picture that is searched.

    Long straight edges are everywhere, so they count for little. Clutter is taken to look the same at every roll,
    which leaves each harmonic to itself.
    """

    def __init__(self, templates: Array, clutter: Array) -> None:
        self._usual = np.zeros_like(clutter[:, :1])
        self._usual[0] = clutter[0].mean(0)
        apart = clutter - self._usual
        both = np.concatenate([apart, polar.quarter_turned(apart)], 1)
        covariance = both.transpose(0, 2, 1) @ both / both.shape[1]
        covariance[0] *= 2  # its sines are all 0
        ridge = _SHRINKAGE * covariance.diagonal(0, 1, 2).mean() + _LEAST_VARIANCE
        self._precision = np.linalg.inv(covariance + ridge * np.eye(both.shape[2], dtype=np.float32))
        weights = templates @ self._precision
        self._weights = weights / np.sqrt((weights * templates).sum((0, 2), keepdims=True))
        self.round_weights: Array = self._weights[0].mean(0)
        """The part of the mean filter that is the same at every roll."""

    def scores(self, windows: Array, *, rough: bool = False) -> Array:
        """Return the (rolls, windows, views) correlations of whitened windows and templates."""
        weights = self._weights[:_ROUGH_HARMONICS, :_ROUGH_VIEWS] if rough else self._weights
        apart = windows[: len(weights)] - self._usual[: len(weights)]
        lengths = np.einsum("hnd,hnd->n", apart @ self._precision[: len(weights)], apart)
        return polar.correlate(apart / np.sqrt(lengths + _QUIET)[:, None], weights, 2 if rough else 1)


def best_starts(
    obj: ObjectModel, scores: Array, circles_xyxy: Array, observation: Observation, count: int
) -> list[Estimate]:
    """Return up to `count` poses of different rotations, from (rolls, windows, views) scores of windows in one place.

    `circles_xyxy` are the windows' boxes in the frame. Each pose has its template's score as its presence.
    """
    templates, best = templates_of(obj, grey=observation.is_grey), scores.max(1)
    entries = np.argpartition(-best.ravel(), min(_ENTRIES_PER_MODE * count, best.size - 1))[: _ENTRIES_PER_MODE * count]
    rolls, views = np.unravel_index(entries[np.argsort(-best.take(entries))], best.shape)
    turns = grid.rolled(templates.views_xyzw[views], polar.ANGLES[rolls])
    left, modes = np.arange(len(turns)), list[int]()
    while len(left) and len(modes) < count:
        modes.append(left[0])
        twins = rotations.multiply(turns[left[0]], obj.spec.symmetry.sampled_xyzw)
        left = left[np.abs(turns[left] @ twins.T).max(1) < _SAME_MODE]
    rolls, views = rolls[modes], views[modes]
    circles = circles_xyxy[scores[rolls, :, views].argmax(1)]
    faced, middles = (
        face_boxes(circles, observation.camera, 1.0),
        templates.middles[views] @ [1, 1j] * np.exp(1j * polar.ANGLES[rolls]),
    )
    places = np.column_stack([middles.real, middles.imag, np.ones(len(modes))])
    centres_m = (faced.rays @ places[..., None])[..., 0] * (templates.radii_m[views] / faced.half_side)[:, None]
    matrices = rotations.to_matrix(rotations.multiply(faced.turn_xyzw, turns[modes]))
    radii_px = (circles[:, 2:3] - circles[:, :1]) / 2
    boxes = circles + (1 - templates.reaches[rolls, views]) * radii_px * [1, 1, -1, -1]
    return [
        Estimate(obj, rotation, centre_m, box, presence=score)
        for rotation, centre_m, box, score in zip(matrices, centres_m, boxes, best[rolls, views].tolist(), strict=True)
    ]
