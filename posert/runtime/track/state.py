"""What is remembered of one tracked object."""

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
from posert.runtime.track.filter import PoseFilter

_BOX_DEVIATIONS = np.array([0.1, 0.1, 0.15, 0.15, 0.15, 0.15])  # in half sides of the box, and radians


class TrackState:
    """An id, a filter and the last measurement.

    A refined object is filtered in the base frame, so that it rests while the camera moves. Any other is filtered
    in the picture, with its box's centre and size for a position.
    """

    pose: Pose
    raw: Pose | None
    seen_s: float

    def __init__(self, number: int, first: Estimate) -> None:
        """`take_in` must follow."""
        self.id, self.last, self.misses = number, first, 0
        self.lead: Estimate | None = None
        """While lost, a fit too poor to report that is still the best place to look."""
        self._filter: PoseFilter | None = None
        self._lag = np.zeros(6)

    def expected(self, capture: Capture, *, moved: bool = True) -> Estimate:
        """Return where the object should be in a frame, or where it would be if it had not `moved`."""
        assert self._filter is not None
        rotation, centre = (
            self._filter.predict(capture.time_s) if moved else (self._filter.rotation, self._filter.centre)
        )
        if self.last.fit is None:
            return replace(self.last, rotation=rotation, box_xyxy=_moved_box(self.last.box_xyxy, centre))
        turn, place_m = capture.base_from_camera[:3, :3].T, capture.base_from_camera[:3, 3]
        return replace(self.last, rotation=turn.dot(rotation), centre_m=turn.dot(centre - place_m))

    def start(self, capture: Capture, *, moved: bool) -> Estimate:
        """Return the last fit, moved as expected. Starting from the filtered pose would slow the fit's settling."""
        start = self.expected(capture, moved=moved)
        start.move(self._lag.reshape(2, 3).dot(capture.base_from_camera[:3, :3]).ravel())
        return start

    def sizes_away(self, estimate: Estimate, capture: Capture) -> float:
        """Return how far an estimate is from where this track is expected, in sizes of its box."""
        expected = self.expected(capture)
        box = outline_box(expected, capture.observation) if expected.fit else expected.box_xyxy
        return float(np.linalg.norm(box - estimate.box_xyxy) / (np.sqrt(2) * box.dot(TO_SIZE).max() + 1e-9))

    def measure(self, measured: Estimate, capture: Capture) -> None:
        """Take in this frame's estimate."""
        observation, time_s, base_from_camera = capture
        if self._filter is not None:
            measured = _nearest_equivalent(measured, self.expected(capture).rotation)
        rotation, centre, covariance, radius = _filtered_form(measured, base_from_camera)
        if self._filter is None or self.misses > 1 or (measured.fit is None) != (self.last.fit is None):
            self._filter = PoseFilter(rotation, centre, covariance, radius, time_s)
        else:
            self._filter.update(rotation, centre, covariance, time_s)
        self.last, self.seen_s, self.misses, self.lead = measured, time_s, 0, None

        smooth = self.expected(capture, moved=False)
        if smooth.fit is not None:  # the fit vouches for the measured pose, so the way from there is added doubt
            self._lag = self._filter.gap(rotation, centre)
            lag = self._lag.reshape(2, 3).dot(base_from_camera[:3, :3]).ravel()
            smooth.fit = smooth.fit._replace(covariance=smooth.fit.covariance + np.outer(lag, lag))
            smooth.box_xyxy = outline_box(smooth, observation)
        elif smooth.obj.shape and observation.camera:
            smooth.centre_m = place(smooth.obj.shape, smooth.rotation[None], smooth.box_xyxy, observation.camera)[0]
        self.pose, self.raw = as_pose(smooth, observation), as_pose(measured, observation)


def take_in(states: Sequence[TrackState], measured: Mapping[TrackState, Estimate], capture: Capture) -> None:
    """Give each track its measurement in a frame, or note that it had none."""
    for state in states:
        if state in measured:
            state.measure(measured[state], capture)
        else:
            state.misses, state.raw = state.misses + 1, None


def _filtered_form(estimate: Estimate, base_from_camera: Array) -> tuple[Array, Array, Array, float]:
    """Return the rotation, position, covariance and radius that the filter works with."""
    if estimate.fit is None or estimate.obj.shape is None or estimate.centre_m is None:
        half_side = float(estimate.box_xyxy.dot(TO_SIZE).mean()) / 2
        covariance = np.diag(np.square(_BOX_DEVIATIONS * np.repeat([half_side, 1], 3)))
        return estimate.rotation, np.append(estimate.box_xyxy.dot(TO_CENTRE), half_side), covariance, half_side
    turn = base_from_camera[:3, :3]
    centre_m = turn.dot(estimate.centre_m) + base_from_camera[:3, 3]
    covariance = turned_covariance(turn, estimate.fit.covariance)
    return turn.dot(estimate.rotation), centre_m, covariance, estimate.obj.shape.radius_m


def _moved_box(box_xyxy: Array, position: Array) -> Array:
    size = box_xyxy.dot(TO_SIZE)
    half = size * (max(position[2], 1) / size.mean())
    return np.concatenate([position[:2] - half, position[:2] + half])


def _nearest_equivalent(estimate: Estimate, reference: Array) -> Estimate:
    """Turn a symmetric object to the equivalent pose that is nearest a rotation, so that it never flips."""
    symmetry, shape = estimate.obj.spec.symmetry, estimate.obj.shape
    if len(symmetry.sampled_xyzw) == 1:
        return estimate
    rotation = rotations.to_matrix(symmetry.nearest(*rotations.from_matrix(np.array([estimate.rotation, reference]))))
    if shape is None or estimate.centre_m is None:
        return replace(estimate, rotation=rotation)
    centre_m = estimate.centre_m + (estimate.rotation - rotation).dot(symmetry.centre_m - shape.centre_m)
    return replace(estimate, rotation=rotation, centre_m=centre_m)
