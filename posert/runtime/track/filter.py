"""A Kalman filter on a pose and its velocity, which works out for itself how briskly the object moves."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from posert.arrays import Array

# Lengths are in the object's radii, so that a radius of shift weighs as much as a radian of turn.
_ACCELERATIONS = np.array([0.0, 0.25, 2.0, 25.0])[:, None, None] ** 2  # at rest, then ever brisker
_IS_MOVING = np.array([0.0, 1, 1, 1])
_CREEP = 0.002**2  # of a resting object, in a second
_SWITCHES_PER_S = 1.0
_VELOCITY_MEMORY_S = 0.6
_JITTER_SHARE = 0.25  # of a fit's covariance. The rest is bias, which the next frame shares.
_JUMP = 0.7
_POSE, _BOTH, _VELOCITY, _SHIFT = (
    np.kron(block, np.eye(6)) for block in ([[1, 0], [0, 0]], [[0, 1], [1, 0]], [[0, 0], [0, 1]], [[0, 1], [0, 0]])
)
_KEPT = np.repeat(np.column_stack([np.ones(4), _IS_MOVING]), 6, 1)
_KEPT = _KEPT[:, :, None] * _KEPT[:, None]
# Weighed by `_terms`, these give the matrix of the motion, and then the noise that each model adds.
_MOTION = np.array([_POSE, _SHIFT, _VELOCITY]).reshape(3, -1)
_NOISE = np.array(
    [_ACCELERATIONS * _POSE / 3, _ACCELERATIONS * _BOTH / 2, _ACCELERATIONS * _VELOCITY + _CREEP * _POSE]
).reshape(3, -1)


class Measurement(NamedTuple):
    """A pose, as a filter takes it."""

    rotation: Array
    centre: Array
    covariance: Array
    """(6, 6), shift first."""
    radius: float


class PoseFilter:
    """Follows an object's middle and its rotation. Several models of motion run at once, weighed by their fit."""

    def __init__(self, first: Measurement, time_s: float) -> None:
        self._radius, self._per_unit = first.radius, np.repeat([1 / first.radius, 1.0], 3)
        self._per_square_unit = np.outer(self._per_unit, self._per_unit)
        self._restart(first, time_s)

    def _restart(self, measurement: Measurement, time_s: float) -> None:
        self.rotation, self.centre, self.time_s = measurement.rotation, measurement.centre, time_s
        self._velocity, self._chances = np.zeros(6), np.full(len(_IS_MOVING), 1 / len(_IS_MOVING))
        self._spread = _VELOCITY.copy()
        self._spread[:6, :6] = measurement.covariance * self._per_square_unit

    def predict(self, time_s: float) -> tuple[Array, Array]:
        """Return the rotation and the middle to expect at a later time."""
        return self._moved(self._velocity * _coasting_s(time_s - self.time_s))

    def gap(self, measurement: Measurement) -> Array:
        """Return the (6,) shift and turn from the filter's pose to another."""
        turn = cv2.Rodrigues(measurement.rotation.dot(self.rotation.T))[0]
        return np.concatenate([measurement.centre - self.centre, turn.ravel()])

    def _moved(self, change: Array) -> tuple[Array, Array]:
        return cv2.Rodrigues(change[3:])[0].dot(self.rotation), self.centre + change[:3] * self._radius

    @staticmethod
    def update_all(filters: Sequence[PoseFilter], measurements: Sequence[Measurement], time_s: float) -> None:
        """Give each filter its measurement. The arrays are small, so ten at once cost little more than one."""
        pairs, count = list(zip(filters, measurements, strict=True)), len(filters)
        measured = np.array([each.gap(new) * each._per_unit for each, new in pairs])
        noise = np.array([new.covariance * each._per_square_unit for each, new in pairs])
        terms = np.array([_terms(time_s - each.time_s) for each in filters])
        motion = terms[:, :3].dot(_MOTION).reshape(count, 12, 12)
        coasted = motion[:, :, 6:] @ np.array([each._velocity for each in filters])[:, :, None]
        spreads = (motion @ np.array([each._spread for each in filters]) @ motion.swapaxes(1, 2))[:, None] * _KEPT
        spreads += terms[:, 3:6].dot(_NOISE).reshape(spreads.shape)
        states = coasted[:, None] * _IS_MOVING[:, None, None]  # (filters, models, 12, 1)

        totals = spreads[..., :6, :6] + _JITTER_SHARE * noise[:, None]
        inverses, surprises = np.linalg.inv(totals), measured[:, None, :, None] - states[:, :, :6]
        gains = spreads[..., :6] @ inverses
        states += gains @ surprises
        spreads -= gains @ spreads[:, :, :6]
        misfit = (surprises.swapaxes(2, 3) @ inverses @ surprises)[..., 0, 0] + np.linalg.slogdet(totals)[1]
        chances = np.array([each._chances for each in filters]) * terms[:, 6:7] + terms[:, 7:]
        chances *= np.exp(0.5 * (misfit.min(1, keepdims=True) - misfit))
        chances /= chances.sum(1, keepdims=True)

        state = chances[:, None] @ states[..., 0]
        apart = states - state[..., None]
        spreads += apart * apart.swapaxes(2, 3)
        spread = (chances[:, None] @ spreads.reshape(count, -1, 144)).reshape(count, 12, 12)
        spread = (spread + spread.swapaxes(1, 2)) * 0.5
        has_jumped = (np.square(surprises[:, -1]).sum((1, 2)) > _JUMP**2).tolist()
        for row, (each, new) in enumerate(pairs):
            if has_jumped[row]:
                each._restart(new, time_s)
            else:
                each.rotation, each.centre = each._moved(state[row, 0, :6])
                each._velocity, each._spread, each._chances = state[row, 0, 6:], spread[row], chances[row]
                each.time_s = time_s


def _terms(elapsed_s: float) -> tuple[float, ...]:
    """Return three weights for the motion, three for the noise, and a model's chances of staying and of coming."""
    elapsed_s = min(max(elapsed_s, 1e-3), 10.0)
    fading, staying = math.exp(-elapsed_s / _VELOCITY_MEMORY_S), math.exp(-_SWITCHES_PER_S * elapsed_s)
    coming = (1 - staying) / len(_IS_MOVING)
    return 1.0, _coasting_s(elapsed_s), fading, elapsed_s**3, elapsed_s**2, elapsed_s, staying, coming


def _coasting_s(elapsed_s: float) -> float:
    """Return for how long a velocity counts, given that it fades."""
    return _VELOCITY_MEMORY_S * (1 - math.exp(-max(elapsed_s, 0) / _VELOCITY_MEMORY_S))
