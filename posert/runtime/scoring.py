"""Fitting scores so that they track the chance of being right."""

import numpy as np

from posert.arrays import Array
from posert.runtime.model import SCORE_FEATURES

RIGHT_DEG = 20.0


def fit_score(features: Array, is_right: Array) -> tuple[float, ...]:
    """Fit log odds to (n, k) features, the first of them 1, by ridge logistic regression.

    Features past the kth get no weight.
    """
    mean, spread = features.mean(0), features.std(0) + 1e-3
    mean[0], spread[0] = 0, 1
    standard, weights = (features - mean) / spread, np.zeros(features.shape[1])
    for _ in range(25):
        chance = 0.5 + 0.5 * np.tanh(standard @ weights / 2)
        curvature = standard.T @ (standard * (chance * (1 - chance))[:, None]) + np.eye(len(weights))
        weights += np.linalg.solve(curvature, standard.T @ (is_right - chance) - weights)
    weights /= spread
    weights[0] -= weights @ mean
    return tuple(np.pad(weights, (0, SCORE_FEATURES - len(weights))).tolist())
