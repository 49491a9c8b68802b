"""Round windows, sampled in rings and spokes. A roll of the camera is then a shift, so all rolls are tried at once."""

import cv2
import numpy as np

from posert.arrays import Array

RADIUS_PX = 15.0
"""Pictures are scaled until a window's radius is about this."""
SPOKES, HARMONICS = 32, 12
ANGLES = np.arange(SPOKES) * (2 * np.pi / SPOKES)
RINGS = np.linspace(0.15, 1.2, 8, dtype=np.float32)
"""In radii. The outer rings hold what surrounds the object."""

_PHASES = np.outer(np.arange(HARMONICS), ANGLES)
_WAVES = np.stack([np.cos(_PHASES), np.sin(_PHASES)], 1).reshape(-1, SPOKES).astype(np.float32)
_WAVES /= np.sqrt(SPOKES * np.square(_WAVES).sum(1, keepdims=True).clip(1))
_TO_ROLLS = np.stack([np.cos(_PHASES), np.sin(_PHASES)], 1).reshape(-1, SPOKES).T.astype(np.float32)
_ACROSS, _DOWN = (np.outer(RINGS, wave(ANGLES)).astype(np.float32).ravel() for wave in (np.cos, np.sin))


def sample(image: Array, windows: Array, border: int) -> Array:
    """Return (channels, n, rings, spokes) from an image of up to four channels, for (n, 3) of x, y and radius."""
    x, y, radius = windows.astype(np.float32).T[..., None]
    samples = cv2.remap(image, x + radius * _ACROSS, y + radius * _DOWN, cv2.INTER_LINEAR, None, border)
    return np.array(cv2.split(samples)).reshape(-1, len(windows), len(RINGS), SPOKES)


def spread(weights: Array, radius_px: float) -> Array:
    """Take (channels, rings, spokes) weights to square kernels that give the same sums as weighing a `sample`."""
    reach = round(radius_px * float(RINGS[-1]))
    places = np.arange(-reach, reach + 1, dtype=np.float32)[:, None]
    across, down = (np.maximum(1 - np.abs(places - radius_px * offsets), 0) for offsets in (_ACROSS, _DOWN))
    kernels: Array = (down * weights.reshape(len(weights), 1, -1)) @ across.T
    return kernels


def spectra(samples: Array) -> Array:
    """Take (channels, n, rings, spokes) to (harmonics, n, 2 * channels * rings): the cosine parts, then the sines."""
    channels, count, rings, _ = samples.shape
    waves = (_WAVES @ samples.reshape(-1, SPOKES).T).reshape(HARMONICS, 2, channels, count, rings)
    return waves.transpose(0, 3, 1, 2, 4).reshape(HARMONICS, count, -1)


def quarter_turned(windows: Array) -> Array:
    """Return `spectra` with each harmonic a quarter of its period on."""
    cosines, sines = np.split(windows, 2, -1)
    return np.concatenate([sines, -cosines], -1)


def correlate(windows: Array, views: Array, roll_step: int = 1) -> Array:
    """Return the (rolls, windows, views) inner products of two `spectra`, each view rolled by each of `ANGLES`."""
    harmonics, count = len(views), windows.shape[1]
    both = np.concatenate([windows[:harmonics], quarter_turned(windows[:harmonics])], 1)
    products = (both @ views.transpose(0, 2, 1)).reshape(2 * harmonics, -1)
    scores: Array = _TO_ROLLS[::roll_step, : 2 * harmonics] @ products
    return scores.reshape(len(scores), count, -1)
