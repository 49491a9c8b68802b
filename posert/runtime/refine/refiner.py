"""Draw, compare, solve and score."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from posert.arrays import Array, Network, sigmoid
from posert.geometry.camera import Camera
from posert.geometry.crop import resample
from posert.model.manifest import DEPTH_FEATURES, FIT_FEATURES, RefinerCalibration
from posert.render.facing import FacingView, face_object
from posert.render.splat import PADDING
from posert.runtime.estimate import Estimate, Fit
from posert.runtime.observation import Observation
from posert.runtime.refine import pairs
from posert.runtime.refine.depth import Surface, fit_depth
from posert.runtime.refine.depth_scale import check_depth_scale
from posert.runtime.refine.print_match import print_match
from posert.runtime.refine.solve import solve_cells

SETTLED_PX = 0.35
"""A step that moves the outline by less than this is the last that is worth taking."""

_HOPELESS = -3.0
_SAME_PRINT = 0.6  # a higher correlation is more often a render than a better pose
_CLOSE_PADDING = 1.15  # once a step has been taken, detail counts for more than room
_BATCH = 32
_LARGEST_STEP = np.array([0.6, 0.6, 0.6, 25, 25, 0.3])
_PX_PER_CHANGE = np.array([16.0, 16, 24, 1, 1, 24])
_CORNERS = np.array([[0.0, 0, 1], [pairs.PAIR_PX, 0, 1], [0, pairs.PAIR_PX, 1], [pairs.PAIR_PX, pairs.PAIR_PX, 1]])
_CELLS_ACROSS, _HALF_CELL = pairs.PAIR_PX // pairs.CELL_PX, (pairs.CELL_PX - 1) / 2
_CELL_TO_PIXEL = np.array([[pairs.CELL_PX, 0, _HALF_CELL], [0, pairs.CELL_PX, _HALF_CELL], [0, 0, 1]])
_CELL_MIDDLES = np.array([[x, y, 1] for y in range(_CELLS_ACROSS) for x in range(_CELLS_ACROSS)]).dot(_CELL_TO_PIXEL.T)
_DEPTH_SAMPLES = np.s_[1::3, 1::3]
_NO_FIT = Fit(
    np.eye(6), 0.0, False, -20.0, -20.0, 0.0, np.zeros(FIT_FEATURES + DEPTH_FEATURES), np.zeros((1, 1), "f4"), np.eye(3)
)


class Refiner:
    """Corrects poses against their objects' shapes. Estimates need a shape and a middle, and the frame a camera."""

    def __init__(self, network: Network, calibration: RefinerCalibration) -> None:
        self._network, self._covariance_scale = network, calibration.covariance_scale
        self._weights = np.array(calibration.score_weights + calibration.depth_weights)

    def __call__(
        self, observation: Observation, starts: Sequence[Estimate], most_steps: int, settled_px: float = SETTLED_PX
    ) -> list[Estimate]:
        """Step each start until it settles, or shows that it is out of reach."""
        estimates, rows = list(starts), list(range(len(starts)))
        for _ in range(most_steps):
            for row, estimate in zip(rows, self.step(observation, [estimates[row] for row in rows]), strict=True):
                estimates[row] = estimate
            fits = [(row, estimates[row].fit) for row in rows]
            rows = [row for row, fit in fits if fit and fit.moved_px > settled_px and fit.reach_log_odds > _HOPELESS]
            if not rows:
                break
        return estimates

    def step(self, observation: Observation, starts: Sequence[Estimate]) -> list[Estimate]:
        """Compare each start with the frame once. One that is behind the camera, or around it, scores zero."""
        stepped = [replace(start, score=0.0, fit=_NO_FIT) for start in starts]
        views = {row: view for row, start in enumerate(starts) if (view := _view_of(start))}
        for first in range(0, len(views), _BATCH):
            rows = list(views)[first : first + _BATCH]
            self._correct(observation, [stepped[row] for row in rows], [views[row] for row in rows])
        return stepped

    def _correct(self, observation: Observation, estimates: list[Estimate], views: list[FacingView]) -> None:
        frame, camera, depth_m, _ = observation
        assert camera is not None
        rays = np.array([view.rays for view in views])
        images = np.empty((len(views), pairs.PAIR_PX, pairs.PAIR_PX, pairs.CHANNELS), np.uint8)
        for crop, view, image in zip(resample(frame, camera, rays, pairs.PAIR_PX), views, images, strict=True):
            pairs.pair(crop, view.drawing, image)
        outputs = self._network(images)
        cells = np.array([pairs.cells_of(view.drawing) for view in views])
        in_frame = (cells[:, 3] > 0) & _cells_in_frame(rays, camera, frame.shape)
        step = solve_cells(cells, np.array([view.drawing.focal_px for view in views]), outputs, in_frame)
        changes = np.minimum(np.maximum(step.change, -_LARGEST_STEP), _LARGEST_STEP)
        shown = sigmoid(outputs["visible"]) * in_frame
        seen = (shown * cells[:, 3]).reshape(len(views), _CELLS_ACROSS, -1)
        visible = (seen.sum((1, 2)) / (cells[:, 3].sum(1) + 1e-6)).tolist()
        contrast, correlation = print_match(images, shown * (cells[:, 3] == 1))
        moved_px = np.sqrt(np.square(changes * _PX_PER_CHANGE).sum(1)).tolist()

        for row, (estimate, view, (match, reach, _)) in enumerate(
            zip(estimates, views, outputs["fit"].tolist(), strict=True)
        ):
            to_camera = _to_camera(view)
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
                assert estimate.centre_m is not None
                surface = _surface(view, estimate.rotation, shown[row])
                depth = fit_depth(surface, estimate.centre_m, covariance, depth_m, camera)
                check_depth_scale(depth.depth_ratio, float(features.dot(self._weights)), estimate.obj.spec.label)
                features[FIT_FEATURES:], covariance = depth.shares, depth.covariance
                if depth.change is not None:
                    estimate.move(depth.change)
                    used_depth = True
                    # What counts is the joint step. The picture alone would go on pulling against the depth.
                    joint = changes[row] + np.linalg.solve(to_camera, depth.change)
                    moved_px[row] = float(np.linalg.norm(joint * _PX_PER_CHANGE))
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
                rays[row].dot(_CELL_TO_PIXEL),
            )
            estimate.score = 0.5 + 0.5 * math.tanh(log_odds / 2)


def _view_of(start: Estimate) -> FacingView | None:
    assert start.obj.shape is not None and start.centre_m is not None
    return face_object(
        start.obj.shape, start.rotation, start.centre_m, pairs.PAIR_PX, _CLOSE_PADDING if start.fit else PADDING
    )


def _cells_in_frame(rays: Array, camera: Camera, frame_shape: tuple[int, ...]) -> Array | bool:
    def are_inside(places: Array) -> Array:
        aimed = places @ rays.transpose(0, 2, 1)
        pixels = camera.project(aimed)
        inside: Array = ((pixels > 0) & (pixels < frame_shape[1::-1])).all(2) & (aimed[..., 2] > 0)
        return inside

    return True if are_inside(_CORNERS).all() else are_inside(_CELL_MIDDLES)


def _to_camera(view: FacingView) -> Array:
    """Return the matrix that takes a change, as `solve` has it, to a shift in metres and a turn in the real camera."""
    matrix, pixel_m = np.zeros((6, 6)), view.distance_m / view.drawing.focal_px
    matrix[:3, 3:], matrix[3:, :3] = view.turn * (pixel_m, pixel_m, view.distance_m), view.turn
    return matrix


def _turn_variance(estimate: Estimate, covariance: Array) -> float:
    """Sum the variances of the turns that matter. A spin that changes nothing does not."""
    turns, spin_axis = covariance[3:, 3:], estimate.obj.spec.symmetry.spin_axis
    axis = estimate.rotation.dot(spin_axis or (0, 0, 0))
    return max(float(turns.trace() - axis.dot(turns).dot(axis)), 0.0)


def _softened(log_odds: float) -> float:
    """A network's log odds mean less the further out they are."""
    return 3 * math.asinh(log_odds / 3)


def _surface(view: FacingView, rotation: Array, shown: Array) -> Surface:
    """Pick an even few hundred of the drawn surfels."""
    ys, xs = view.drawing.mask[_DEPTH_SAMPLES].nonzero()
    surfels = view.drawing.surfels[_DEPTH_SAMPLES][ys, xs]
    cells = (3 * ys + 1) // pairs.CELL_PX * _CELLS_ACROSS + (3 * xs + 1) // pairs.CELL_PX
    points, normals = view.shape.centred_m.take(surfels, 0).T[:3], view.shape.planes[:3].take(surfels, 1)
    return Surface(rotation.dot(points), rotation.dot(normals), shown.take(cells).astype(float))
