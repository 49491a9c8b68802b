"""Fitting scores so that they track the chance of being right."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from posert.arrays import Array, sigmoid
from posert.codebooks.codebook import Codebook
from posert.codebooks.search import FaissSearch
from posert.model.manifest import SCORE_FEATURES
from posert.model.model import Model, ObjectModel
from posert.runtime.predict.descriptor import CODEBOOK_FEATURES, DescriptorDecoder

RIGHT_DEG = 20.0

_log = logging.getLogger(__name__)


def fit_logistic(features: Array, is_right: Array, offsets: Array | float = 0.0) -> Array:
    """Return the weights of (n, k) features that, added to `offsets`, give log odds: ridge logistic regression.

    A first feature that is always 1 is the intercept.
    """
    has_intercept = bool((features[:, 0] == 1).all())
    mean, spread = features.mean(0) * has_intercept, features.std(0) + 1e-3
    if has_intercept:
        mean[0], spread[0] = 0, 1
    standard, weights = (features - mean) / spread, np.zeros(features.shape[1])
    for _ in range(25):
        chance = sigmoid(standard @ weights + offsets)
        curvature = standard.T @ (standard * (chance * (1 - chance))[:, None]) + np.eye(len(weights))
        step = np.linalg.solve(curvature, standard.T @ (is_right - chance) - weights)
        weights += step / max(np.abs(step).max(), 1)
    weights /= spread
    weights[0] -= weights @ mean
    return weights


def fit_score(features: Array, is_right: Array) -> tuple[float, ...]:
    """Fit a pose network's score. Features past those given get no weight."""
    return tuple(np.pad(fit_logistic(features, is_right), (0, SCORE_FEATURES - features.shape[1])).tolist())


def calibrate(
    model: Model, held_out: Sequence[Array], outputs: Mapping[str, Array], truth: Array, truth_xyzw: Array
) -> Model:
    """Fit a descriptor model's blending and scores on its outputs for held-out crops.

    `held_out` marks each object's photographs. `truth` is each crop's object, or any other number for none.
    """
    objects = model.objects
    probed = [without_held_out(obj.codebook, marks) for obj, marks in zip(objects, held_out, strict=True)]
    search, trials = FaissSearch(probed), []
    for trust in (0.0, 0.5, 0.75, 1.0):
        trial = [
            ObjectModel(replace(obj.spec, regression_trust=trust), book)
            for obj, book in zip(objects, probed, strict=True)
        ]
        match = DescriptorDecoder(trial, lambda _: outputs, search).match(outputs, None)
        error = np.full(len(truth), 180.0)
        for index, obj in enumerate(objects):
            rows = (truth == index) & (match.objects == index)
            error[rows] = obj.spec.symmetry.angle_deg(match.refined_xyzw[rows], truth_xyzw[rows])
        trials.append((np.minimum(error, RIGHT_DEG).mean(), trust, error, match))
    _, trust, error, match = min(trials, key=lambda trial: trial[0])
    if len(ours := error[(truth >= 0) & (truth < len(objects))]):
        share = (ours < RIGHT_DEG).mean() * 100
        _log.info(
            "Held-out crops, by the codebook: median %.1f deg, %.0f%% under %.0f", np.median(ours), share, RIGHT_DEG
        )
    weights = fit_score(match.features, error < RIGHT_DEG)
    specs = [replace(obj.spec, regression_trust=trust, score_weights=weights) for obj in objects]
    settings = replace(
        model.settings,
        added_score_weights=fit_score(match.features[:, :CODEBOOK_FEATURES], trials[0][2] < RIGHT_DEG),
    )
    return Model(
        settings,
        tuple(dataclasses.replace(obj, spec=spec) for obj, spec in zip(objects, specs, strict=True)),
        model.graphs,
    )


def without_held_out(codebook: Codebook | None, held_out: Array) -> Codebook:
    """Drop the held-out photographs from a codebook, which ends with them all, so that they cannot find themselves."""
    assert codebook is not None
    kept = np.concatenate([np.ones(len(codebook) - len(held_out), bool), ~held_out])
    return Codebook.of(codebook.descriptors()[kept], codebook.quaternions_xyzw()[kept]) if held_out.any() else codebook
