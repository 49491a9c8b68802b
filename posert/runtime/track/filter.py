"""A Kalman filter on a pose and its velocity, which works out for itself how briskly the object moves."""

import math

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
_EYE = np.eye(6)
_BLOCKS = np.array([np.kron(block, _EYE) for block in ([[1, 0], [0, 0]], [[0, 1], [1, 0]], [[0, 0], [0, 1]])])
_SHIFT = np.kron([[0, 1], [0, 0]], _EYE)
_KEPT = np.repeat(np.column_stack([np.ones(4), _IS_MOVING]), 6, 1)
_KEPT = _KEPT[:, :, None] * _KEPT[:, None]


class PoseFilter:
    """Follows an object's middle and its rotation. Several models of motion run at once, weighed by their fit."""

    def __init__(self, rotation: Array, centre: Array, covariance: Array, radius: float, time_s: float) -> None:
        self._units = np.repeat([radius, 1.0], 3)
        self._restart(rotation, centre, covariance, time_s)

    def _restart(self, rotation: Array, centre: Array, covariance: Array, time_s: float) -> None:
        self.rotation, self.centre, self.time_s = rotation, centre, time_s
        self._velocity, self._chances = np.zeros(6), np.full(len(_IS_MOVING), 1 / len(_IS_MOVING))
        self._spread = _BLOCKS[2].astype(float)
        self._spread[:6, :6] = covariance / np.outer(self._units, self._units)

    def predict(self, time_s: float) -> tuple[Array, Array]:
        """Return the rotation and the middle to expect at a later time."""
        return self._moved(self._velocity * _coasting_s(time_s - self.time_s))

    def update(self, rotation: Array, centre: Array, covariance: Array, time_s: float) -> None:
        """Take in a measurement with its (6, 6) covariance, shift first."""
        elapsed_s = min(max(time_s - self.time_s, 1e-3), 10.0)
        coasting_s, fading = _coasting_s(elapsed_s), math.exp(-elapsed_s / _VELOCITY_MEMORY_S)
        measured = self.gap(rotation, centre) / self._units
        surprise = measured - self._velocity * coasting_s
        if surprise.dot(surprise) > _JUMP**2:
            self._restart(rotation, centre, covariance, time_s)
            return
        noise = covariance * (_JITTER_SHARE / np.outer(self._units, self._units))
        motion = _BLOCKS[0] + _SHIFT * coasting_s + _BLOCKS[2] * fading
        states = np.outer(_IS_MOVING, motion[:, 6:].dot(self._velocity))
        spreads = motion.dot(self._spread).dot(motion.T) * _KEPT + _BLOCKS[0] * (_CREEP * elapsed_s)
        spreads += _ACCELERATIONS * np.tensordot([elapsed_s**3 / 3, elapsed_s**2 / 2, elapsed_s], _BLOCKS, 1)

        totals, surprises = spreads[:, :6, :6] + noise, (measured - states[:, :6])[..., None]
        inverses = np.linalg.inv(totals)
        weighted = inverses @ surprises
        states += (spreads[:, :, :6] @ weighted)[..., 0]
        spreads -= spreads[:, :, :6] @ inverses @ spreads[:, :6]
        evidence = -0.5 * ((surprises * weighted).sum((1, 2)) + np.linalg.slogdet(totals)[1])
        switch = 1 - math.exp(-_SWITCHES_PER_S * elapsed_s)
        chances = (self._chances * (1 - switch) + switch / len(evidence)) * np.exp(evidence - evidence.max())
        self._chances = chances / chances.sum()

        state = self._chances.dot(states)
        apart = states - state
        self._spread = np.tensordot(self._chances, spreads, 1) + (apart.T * self._chances).dot(apart)
        self._spread = (self._spread + self._spread.T) / 2
        (self.rotation, self.centre), self._velocity, self.time_s = self._moved(state[:6]), state[6:], time_s

    def gap(self, rotation: Array, centre: Array) -> Array:
        """Return the (6,) shift and turn from the filter's pose to another."""
        return np.concatenate([centre - self.centre, cv2.Rodrigues(rotation.dot(self.rotation.T))[0][:, 0]])

    def _moved(self, change: Array) -> tuple[Array, Array]:
        return cv2.Rodrigues(change[3:])[0].dot(self.rotation), self.centre + change[:3] * self._units[0]


def _coasting_s(elapsed_s: float) -> float:
    """Return for how long a velocity counts, given that it fades."""
    return _VELOCITY_MEMORY_S * (1 - math.exp(-max(elapsed_s, 0) / _VELOCITY_MEMORY_S))
