"""Fitting scores so that they track the chance of being right."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from posert.arrays import Array, sigmoid
from posert.codebooks.codebook import Codebook
from posert.codebooks.search import FaissSearch
from posert.data.sample import is_held_out
from posert.model.manifest import SCORE_FEATURES
from posert.model.model import Model, ObjectModel
from posert.runtime.predict.descriptor import CODEBOOK_FEATURES, DescriptorDecoder

RIGHT_DEG = 20.0

_log = logging.getLogger(__name__)


def fit_score(features: Array, is_right: Array) -> tuple[float, ...]:
    """Fit log odds to (n, k) features, the first of them 1, by ridge logistic regression.

    Features past the kth get no weight.
    """
    mean, spread = features.mean(0), features.std(0) + 1e-3
    mean[0], spread[0] = 0, 1
    standard, weights = (features - mean) / spread, np.zeros(features.shape[1])
    for _ in range(25):
        chance = sigmoid(standard @ weights)
        curvature = standard.T @ (standard * (chance * (1 - chance))[:, None]) + np.eye(len(weights))
        weights += np.linalg.solve(curvature, standard.T @ (is_right - chance) - weights)
    weights /= spread
    weights[0] -= weights @ mean
    return tuple(np.pad(weights, (0, SCORE_FEATURES - len(weights))).tolist())


def calibrate(
    model: Model, photographs: Sequence[int], outputs: Mapping[str, Array], truth: Array, truth_xyzw: Array
) -> Model:
    """Fit a descriptor model's refinement, scores and detection threshold on its outputs for held-out crops.

    Each codebook ends with its number of `photographs`. `truth` is each crop's object, or any other number for none.
    """
    objects = model.objects
    probed = [_without_held_out(obj.codebook, count) for obj, count in zip(objects, photographs, strict=True)]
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
        _log.info("Held out, refined: median %.1f deg, %.0f%% under %.0f", np.median(ours), share, RIGHT_DEG)
    weights = fit_score(match.features, error < RIGHT_DEG)
    specs = [replace(obj.spec, regression_trust=trust, score_weights=weights) for obj in objects]
    # The more surely a model knows its objects, the more it can ask of a detection. The margin is for real light.
    evidence = (match.presence + match.features @ weights)[truth == match.objects]
    settings = replace(
        model.settings,
        added_score_weights=fit_score(match.features[:, :CODEBOOK_FEATURES], trials[0][2] < RIGHT_DEG),
        least_evidence=float(np.clip(np.percentile(evidence, 10) - 2 if len(evidence) else 0, 2.5, 7)),
    )
    return Model(
        settings,
        tuple(dataclasses.replace(obj, spec=spec) for obj, spec in zip(objects, specs, strict=True)),
        model.graphs,
    )


def _without_held_out(codebook: Codebook | None, photographs: int) -> Codebook:
    """Drop the held-out photographs from a codebook, so that they cannot find themselves."""
    assert codebook is not None
    kept = np.concatenate([np.ones(len(codebook) - photographs, bool), ~is_held_out(photographs)])
    return Codebook.of(codebook.descriptors()[kept], codebook.quaternions_xyzw()[kept]) if photographs else codebook
