"""What is remembered of one tracked object."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from posert.arrays import Array
from posert.geometry import rotations
from posert.geometry.boxes import TO_CENTRE, TO_SIZE
from posert.geometry.transforms import turned_covariance
from posert.runtime.estimate import Estimate
from posert.runtime.pose import Pose
from posert.runtime.predict.placement import outline_box, place
from posert.runtime.results import as_pose
from posert.runtime.track.capture import Capture
from posert.runtime.track.filter import Measurement, PoseFilter

_BOX_DEVIATIONS = np.array([0.1, 0.1, 0.15, 0.15, 0.15, 0.15])  # in half sides of the box, and radians


class TrackState:
    """An id, a filter and the last measurement.

    A refined object is filtered in the base frame, so that it rests while the camera moves. Any other is filtered
    in the picture, with its box's centre and size for a position.
    """

    pose: Pose
    raw: Pose | None
    seen_s: float
    _filter: PoseFilter

    def __init__(self, number: int, first: Estimate) -> None:
        """`take_in` must follow."""
        self.id, self.last, self.misses = number, first, 0
        self.lead: Estimate | None = None
        """While lost, a fit too poor to report that is still the best place to look."""
        self._is_new, self._lag = True, np.zeros(6)

    def expected(self, capture: Capture, *, moved: bool = True) -> Estimate:
        """Return where the object should be in a frame, or where it would be if it had not `moved`."""
        rotation, centre = (
            self._filter.predict(capture.time_s) if moved else (self._filter.rotation, self._filter.centre)
        )
        last, centre_m, box_xyxy = self.last, self.last.centre_m, self.last.box_xyxy
        if last.fit is None:
            box_xyxy = _moved_box(box_xyxy, centre)
        elif (placed := capture.base_from_camera) is None:
            centre_m = centre
        else:
            rotation, centre_m = placed[:3, :3].T.dot(rotation), (centre - placed[:3, 3]).dot(placed[:3, :3])
        return Estimate(last.obj, rotation, centre_m, box_xyxy, last.score, last.presence, last.fit, last.descriptors)

    def start(self, capture: Capture, *, moved: bool) -> Estimate:
        """Return the last fit, moved as expected. Starting from the filtered pose would slow the fit's settling."""
        start = self.expected(capture, moved=moved)
        start.move(self._lag_in(capture))
        return start

    def sizes_away(self, estimate: Estimate, capture: Capture) -> float:
        """Return how far an estimate is from where this track is expected, in sizes of its box."""
        expected = self.expected(capture)
        box = outline_box(expected, capture.observation) if expected.fit else expected.box_xyxy
        return float(np.linalg.norm(box - estimate.box_xyxy) / (np.sqrt(2) * box.dot(TO_SIZE).max() + 1e-9))

    def _lag_in(self, capture: Capture) -> Array:
        """Return the (6,) way from the filtered pose to the last fit, in a camera's frame."""
        placed = capture.base_from_camera
        return self._lag if placed is None else self._lag.reshape(2, 3).dot(placed[:3, :3]).ravel()

    def _accept(self, measured: Estimate, capture: Capture) -> tuple[Measurement, bool]:
        """Remember an estimate. Returns it as the filter takes it, and whether the filter has begun anew from it."""
        if not self._is_new and len(measured.obj.spec.symmetry.sampled_xyzw) > 1:
            measured = _nearest_equivalent(measured, self.expected(capture).rotation)
        measurement = _as_measurement(measured, capture.base_from_camera)
        if restarts := self._is_new or self.misses > 1 or (measured.fit is None) != (self.last.fit is None):
            self._filter = PoseFilter(measurement, capture.time_s)
        self.last, self.seen_s, self.misses, self.lead, self._is_new = measured, capture.time_s, 0, None, False
        return measurement, restarts

    def _report(self, measurement: Measurement, capture: Capture) -> None:
        """Set the poses, once the filter has taken the measurement."""
        smooth, observation = self.expected(capture, moved=False), capture.observation
        if smooth.fit is not None:  # the fit vouches for the measured pose, so the way from there is added doubt
            self._lag = self._filter.gap(measurement)
            lag = self._lag_in(capture)
            smooth.fit = smooth.fit._replace(covariance=smooth.fit.covariance + lag[:, None] * lag)
            smooth.box_xyxy = outline_box(smooth, observation)
        elif smooth.obj.shape and observation.camera:
            smooth.centre_m = place(smooth.obj.shape, smooth.rotation[None], smooth.box_xyxy, observation.camera)[0]
        self.pose, self.raw = as_pose(smooth, observation), as_pose(self.last, observation)

    @staticmethod
    def take_in(states: Sequence[TrackState], measured: Mapping[TrackState, Estimate], capture: Capture) -> None:
        """Give each track its measurement in a frame, or note that it had none."""
        accepted = {state: state._accept(estimate, capture) for state, estimate in measured.items()}
        if going := {state._filter: measurement for state, (measurement, restarts) in accepted.items() if not restarts}:
            PoseFilter.update_all(list(going), list(going.values()), capture.time_s)
        for state in states:
            if state in accepted:
                state._report(accepted[state][0], capture)
            else:
                state.misses, state.raw = state.misses + 1, None


def _as_measurement(estimate: Estimate, base_from_camera: Array | None) -> Measurement:
    if estimate.fit is None or estimate.obj.shape is None or estimate.centre_m is None:
        half_side = float(estimate.box_xyxy.dot(TO_SIZE).mean()) / 2
        covariance = np.diag(np.square(_BOX_DEVIATIONS * np.repeat([half_side, 1], 3)))
        position = np.append(estimate.box_xyxy.dot(TO_CENTRE), half_side)
        return Measurement(estimate.rotation, position, covariance, half_side)
    rotation, centre_m, covariance = estimate.rotation, estimate.centre_m, estimate.fit.covariance
    if base_from_camera is not None:
        turn = base_from_camera[:3, :3]
        rotation, centre_m = turn.dot(rotation), turn.dot(centre_m) + base_from_camera[:3, 3]
        covariance = turned_covariance(turn, covariance)
    return Measurement(rotation, centre_m, covariance, estimate.obj.shape.radius_m)


def _moved_box(box_xyxy: Array, position: Array) -> Array:
    size = box_xyxy.dot(TO_SIZE)
    half = size * (max(position[2], 1) / size.mean())
    return np.concatenate([position[:2] - half, position[:2] + half])


def _nearest_equivalent(estimate: Estimate, reference: Array) -> Estimate:
    """Turn a symmetric object to the equivalent pose that is nearest a rotation, so that it never flips."""
    symmetry, shape = estimate.obj.spec.symmetry, estimate.obj.shape
    rotation = rotations.to_matrix(symmetry.nearest(*rotations.from_matrix(np.array([estimate.rotation, reference]))))
    if shape is None or estimate.centre_m is None:
        return replace(estimate, rotation=rotation)
    centre_m = estimate.centre_m + (estimate.rotation - rotation).dot(symmetry.centre_m - shape.centre_m)
    return replace(estimate, rotation=rotation, centre_m=centre_m)
