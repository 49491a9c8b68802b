"""Draw, compare, solve and score."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from posert.arrays import Array, Network
from posert.model.manifest import DEPTH_FEATURES, FIT_FEATURES, RefinerCalibration
from posert.render.facing import can_face
from posert.render.shape import Shape
from posert.runtime.estimate import Estimate, Fit
from posert.runtime.observation import Observation
from posert.runtime.refine import pairs
from posert.runtime.refine.compare import Comparer, Comparison, compare
from posert.runtime.refine.depth import Surface, fit_depth
from posert.runtime.refine.depth_scale import check_depth_scale

SETTLED_PX = 0.35
"""A step that moves the outline by less than this is the last that is worth taking."""

_HOPELESS = -3.0
_SAME_PRINT = 0.6  # a higher correlation is more often a render than a better pose
_BATCH = 32
_LARGEST_STEP = np.array([0.6, 0.6, 0.6, 25, 25, 0.3])
_PX_PER_CHANGE = np.array([16.0, 16, 24, 1, 1, 24])
_SAMPLE_ROWS, _SAMPLE_COLUMNS = np.array(divmod(pairs.DEPTH_SAMPLES, pairs.PAIR_PX)) // pairs.CELL_PX
_SAMPLE_CELLS = _SAMPLE_ROWS * pairs.CELLS_ACROSS + _SAMPLE_COLUMNS
_NO_FIT = Fit(
    np.eye(6), 0.0, False, -20.0, -20.0, 0.0, np.zeros(FIT_FEATURES + DEPTH_FEATURES), np.zeros((1, 1), "f4"), np.eye(3)
)


class Refiner:
    """Corrects poses against their objects' shapes. Estimates need a shape and a middle, and the frame a camera."""

    def __init__(self, network: Network, calibration: RefinerCalibration, comparer: Comparer | None = None) -> None:
        self._compare, self._covariance_scale = comparer or partial(compare, network), calibration.covariance_scale
        self._weights = np.array(calibration.score_weights + calibration.depth_weights)

    def __call__(
        self, observation: Observation, starts: Sequence[Estimate], most_steps: int, settled_px: float = SETTLED_PX
    ) -> list[Estimate]:
        """Step each start until it settles, or shows that it is out of reach."""
        estimates = self.step(observation, starts)
        for _ in range(most_steps - 1):
            estimates = self.go_on(observation, estimates, settled_px)
        return estimates

    def go_on(
        self, observation: Observation, estimates: Sequence[Estimate], settled_px: float = SETTLED_PX
    ) -> list[Estimate]:
        """Take one more step with those that are still moving, and in reach."""
        moving = [e for e in estimates if e.fit and e.fit.moved_px > settled_px and e.reach_log_odds > _HOPELESS]
        stepped = dict(zip(moving, self.step(observation, moving) if moving else (), strict=True))
        return [stepped.get(each, each) for each in estimates]

    def step(self, observation: Observation, starts: Sequence[Estimate]) -> list[Estimate]:
        """Compare each start with the frame once. One that is behind the camera, or around it, scores zero."""
        stepped = [replace(start, score=0.0, fit=_NO_FIT) for start in starts]
        drawable = [row for row, start in enumerate(starts) if _can_draw(start)]
        for first in range(0, len(drawable), _BATCH):
            rows = drawable[first : first + _BATCH]
            compared = self._compare(observation, [starts[row] for row in rows])
            self._correct(observation, [stepped[row] for row in rows], compared)
        return stepped

    def _correct(self, observation: Observation, estimates: list[Estimate], step: Comparison) -> None:
        _, camera, depth_m, _ = observation
        changes = np.minimum(np.maximum(step.change, -_LARGEST_STEP), _LARGEST_STEP)
        seen = (step.shown * step.covered).reshape(len(estimates), pairs.CELLS_ACROSS, -1)
        visible = (seen.sum((1, 2)) / (step.covered.sum(1) + 1e-6)).tolist()
        contrast, correlation = step.contrast.tolist(), step.correlation.tolist()
        moved_px = np.sqrt(np.square(changes * _PX_PER_CHANGE).sum(1)).tolist()

        for row, (estimate, (match, reach)) in enumerate(zip(estimates, step.log_odds.tolist(), strict=True)):
            assert estimate.centre_m is not None
            to_camera = _to_camera(step.turn[row], math.hypot(*estimate.centre_m.tolist()), step.focal_px[row])
            estimate.move(to_camera.dot(changes[row]))
            covariance = to_camera.dot(step.covariance[row]).dot(to_camera.T) * self._covariance_scale
            features = np.zeros(FIT_FEATURES + DEPTH_FEATURES)
            features[:FIT_FEATURES] = (
                1,
                _softened(match),
                _softened(reach),
                math.log(_turn_variance(estimate, covariance) / self._covariance_scale + 1e-3),
                math.log(step.covariance[row, 5, 5] + 1e-4),
                visible[row],
                math.log(moved_px[row] + 0.5),
                math.log(step.misfit[row] + 0.1),
                contrast[row],
                contrast[row] * min(correlation[row], _SAME_PRINT),
            )
            used_depth = False
            if depth_m is not None and reach > _HOPELESS:
                assert camera is not None and estimate.obj.shape is not None and step.surfels is not None
                surface = _surface(estimate.obj.shape, estimate.rotation, step.surfels[row], step.shown[row])
                depth = fit_depth(surface, estimate.centre_m, covariance, depth_m, camera)
                check_depth_scale(depth.depth_ratio, float(features.dot(self._weights)), estimate.obj.spec.label)
                features[FIT_FEATURES:], covariance = depth.shares, depth.covariance
                if depth.change is not None:
                    estimate.move(depth.change)
                    used_depth = True
                    # What counts is the joint step. The picture alone would go on pulling against the depth.
                    joint = changes[row] + depth.change.dot(to_camera) / np.square(to_camera).sum(0)
                    moved_px[row] = math.hypot(*(joint * _PX_PER_CHANGE).tolist())
            log_odds = float(features.dot(self._weights)) if visible[row] > 0 else _NO_FIT.log_odds
            estimate.fit = Fit(
                covariance,
                visible[row],
                used_depth,
                log_odds,
                reach,
                moved_px[row],
                features,
                seen[row],
                step.rays[row].dot(pairs.CELL_TO_PIXEL),
            )
            estimate.score = 0.5 + 0.5 * math.tanh(log_odds / 2)


def _can_draw(start: Estimate) -> bool:
    assert start.obj.shape is not None and start.centre_m is not None
    return can_face(start.obj.shape, start.centre_m)


def _to_camera(turn: Array, distance_m: float, focal_px: float) -> Array:
    """Return the matrix that takes a change, as `solve` has it, to a shift in metres and a turn in the real camera.

    Its columns are orthogonal.
    """
    matrix, pixel_m = np.zeros((6, 6)), distance_m / focal_px
    matrix[:3, 3:], matrix[3:, :3] = turn * (pixel_m, pixel_m, distance_m), turn
    return matrix


def _turn_variance(estimate: Estimate, covariance: Array) -> float:
    """Sum the variances of the turns that matter. A spin that changes nothing does not."""
    turns, spin_axis = covariance[3:, 3:], estimate.obj.spec.symmetry.spin_axis
    variance = sum(turns.diagonal().tolist())
    if spin_axis:
        axis = estimate.rotation.dot(spin_axis)
        variance -= axis.dot(turns).dot(axis)
    return max(float(variance), 0.0)


def _softened(log_odds: float) -> float:
    """A network's log odds mean less the further out they are."""
    return 3 * math.asinh(log_odds / 3)


def _surface(shape: Shape, rotation: Array, surfels: Array, shown: Array) -> Surface:
    """Turn an even few hundred of the drawn surfels into the camera's axes."""
    drawn = (surfels >= 0).nonzero()[0]
    surfels, cells = surfels.take(drawn), _SAMPLE_CELLS.take(drawn)
    points, normals = shape.centred_m.take(surfels, 0).T[:3], shape.planes[:3].take(surfels, 1)
    return Surface(rotation.dot(points), rotation.dot(normals), shown.take(cells).astype(float))
