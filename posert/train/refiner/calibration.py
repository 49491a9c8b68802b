"""Fitting the refiner's score and covariance, by running it as the runtime does on objects that it has not seen."""

import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from posert.arrays import Array, Network
from posert.geometry import rotations
from posert.geometry.symmetry import Symmetry
from posert.model.manifest import DEPTH_FEATURES, FIT_FEATURES, ObjectSpec, RefinerCalibration
from posert.model.model import ObjectModel
from posert.onboarding.scoring import fit_logistic
from posert.runtime.estimate import RIGHT_DEG, RIGHT_SHARE, Estimate
from posert.runtime.observation import Observation
from posert.runtime.refine.refiner import Refiner
from posert.train.refiner.pairs import PairMaker
from posert.train.refiner.trials import Trial, make_trials

_STEPS = 5
_MARGIN = 0.8  # real frames give larger errors than renders do, so a render is held to this share of the limits
_CHI_SQUARE_90 = 10.645  # of six degrees of freedom
_UNFITTED = RefinerCalibration((0.0,) * FIT_FEATURES, (0.0,) * DEPTH_FEATURES, 1.0)

_log = logging.getLogger(__name__)


class _Outcome(NamedTuple):
    features: Array
    is_right: bool
    chi_square: float
    angle_deg: float


def calibrate(network: Network, maker: PairMaker, symmetries: Sequence[Symmetry], count: int) -> RefinerCalibration:
    """Refine `count` starts on the picture alone, and some of them with depth too."""
    objects = [
        ObjectModel(ObjectSpec("", symmetry=each), None, s) for s, each in zip(maker.shapes, symmetries, strict=True)
    ]
    trials = list(make_trials(maker, count))
    plain = list(_outcomes(Refiner(network, _UNFITTED), trials, objects, with_depth=False))
    features, is_right, chi_squares, angles_deg = map(np.array, zip(*plain, strict=True))
    weights = fit_logistic(features[:, :FIT_FEATURES], is_right)
    # Errors have heavier tails than a Gaussian's, so one scale can suit only one level. 90% is near all that are used.
    scale = float(np.quantile(chi_squares[is_right], 0.9) / _CHI_SQUARE_90) if is_right.any() else 1.0
    _log.info(
        "Held out: %.0f%% of starts end right, at a median of %.1f deg", 100 * is_right.mean(), np.median(angles_deg)
    )

    refiner = Refiner(network, RefinerCalibration(_UNFITTED.score_weights, _UNFITTED.depth_weights, scale))
    deep = list(_outcomes(refiner, trials[: count // 2 + 1], objects, with_depth=True))
    features, is_right, _, _ = map(np.array, zip(*deep, strict=True))
    added = fit_logistic(features[:, FIT_FEATURES:], is_right, features[:, :FIT_FEATURES] @ weights)
    return RefinerCalibration(tuple(weights.tolist()), tuple(added.tolist()), scale)


def _outcomes(
    refiner: Refiner, trials: Sequence[Trial], objects: Sequence[ObjectModel], *, with_depth: bool
) -> Iterator[_Outcome]:
    for trial in trials:
        obj, observation = (
            objects[trial.drawn],
            Observation(trial.frame_bgr, trial.camera, trial.depth_m if with_depth else None),
        )
        (end,) = refiner(observation, [Estimate(obj, trial.start_rotation, trial.start_centre, np.zeros(4))], _STEPS)
        assert end.fit is not None and end.centre_m is not None and obj.shape is not None
        symmetry = obj.spec.symmetry
        true = rotations.to_matrix(symmetry.nearest(*rotations.from_matrix(np.array([trial.rotation, end.rotation]))))
        centre = (trial.centre_by_depth if with_depth else trial.centre) + (trial.rotation - true) @ (
            symmetry.centre_m - obj.shape.centre_m
        )
        error = np.concatenate([end.centre_m - centre, cv2.Rodrigues(end.rotation @ true.T)[0][:, 0]])
        shift, turn_rad = np.linalg.norm(error.reshape(2, 3), axis=1)
        off = max(np.degrees(turn_rad) / RIGHT_DEG, shift / (RIGHT_SHARE * np.linalg.norm(centre)))
        is_right = trial.is_there and off < _MARGIN
        chi_square = float(error @ np.linalg.solve(end.fit.covariance, error))
        yield _Outcome(end.fit.features, bool(is_right), chi_square, float(np.degrees(turn_rad)))
