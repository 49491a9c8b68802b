"""Round windows, against plain sums over pixels."""

import cv2
import numpy as np

from posert.runtime.match import polar, pyramid
from posert.runtime.match.features import features_of, tones
from tests.world import background


def test_correlation_is_the_inner_product_at_every_roll():
    waves = np.cos(
        np.arange(polar.HARMONICS)[:, None] * polar.ANGLES + np.random.default_rng(0).uniform(0, 7, (2, 3, 1, 8, 12, 1))
    )
    window, view = waves.sum(-2).astype(np.float32)
    expected = [(window * np.roll(view, roll, -1)).sum() / polar.SPOKES for roll in range(polar.SPOKES)]
    assert np.allclose(polar.correlate(polar.spectra(window), polar.spectra(view)).ravel(), expected, atol=1e-3)


def test_a_quarter_turn_of_the_picture_is_a_roll_of_its_features():
    picture, window = background()[100:161, 200:261], np.array([[30, 30, polar.RADIUS_PX]])
    upright, turned = (
        features_of(tones(each)).spectra(window) for each in (picture, cv2.rotate(picture, cv2.ROTATE_90_CLOCKWISE))
    )
    scores = polar.correlate(turned, upright).ravel()
    assert scores.argmax() == polar.SPOKES // 4
    assert np.isclose(scores.max(), np.square(upright).sum(), rtol=0.01)


def test_filtering_a_whole_level_agrees_with_sampling_its_windows():
    levels = list(pyramid.levels_of(background()))[3:5]
    windows = pyramid.all_windows(levels)[::37]
    sampled = pyramid.spectra(levels, windows)[0]
    weights = np.repeat(np.random.default_rng(0).normal(size=sampled.shape[1] // 4), 4).astype(np.float32)
    assert np.corrcoef(pyramid.round_scores(levels, weights)[::37], sampled @ weights)[0, 1] > 0.9
