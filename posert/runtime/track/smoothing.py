"""A low-lag filter: heavy smoothing at rest, and less the faster things move (the one-euro filter of Casiez et al.)."""

import numpy as np

from posert.arrays import Array

_RESTING_HZ, _SPEED_HZ = 0.5, 1.5
_HZ_PER_RAD_S = 6.0


def _share(cutoff_hz: Array | float, elapsed_s: float) -> Array | float:
    return 1 / (1 + 1 / (2 * np.pi * cutoff_hz * elapsed_s))


def smooth(
    state: Array, velocity: Array, measured: Array, to_rad: Array | float, elapsed_s: float
) -> tuple[Array, Array]:
    """Move (n, k) states towards measurements, and return them with their new velocities.

    `to_rad` converts a change of state into an angle, so that one tuning serves rotations and positions.
    """
    step = measured - state
    speed = velocity + (step / elapsed_s - velocity) * _share(_SPEED_HZ, elapsed_s) * 0.5
    fastness = np.sqrt(np.square(speed * to_rad).sum(1, keepdims=True))
    moved = step * _share(_RESTING_HZ + _HZ_PER_RAD_S * fastness**2 / (fastness + 0.3), elapsed_s)
    return state + moved, speed
