import math
from dataclasses import replace

import numpy as np
import pytest

from posert.runtime.estimate import Estimate
from posert.runtime.refine.hypotheses import succeeding
from posert.runtime.refine.refiner import _NO_FIT


def fit_of(estimator, odds, score, rotation=None):
    fit = _NO_FIT._replace(log_odds=math.log(odds))
    rotation = np.eye(3) if rotation is None else rotation
    return Estimate(estimator.model.objects[0], rotation, np.array([0, 0, 0.5]), np.zeros(4), score, fit=fit)


def test_a_better_fit_of_the_same_pose_takes_over_its_rivals(estimator):
    alone, new = fit_of(estimator, 3, 3 / 4), fit_of(estimator, 9, 9 / 10)
    assert succeeding(alone, new).score == pytest.approx(9 / 10)
    assert succeeding(replace(alone, score=3 / (1 + 3 + 2)), new).score == pytest.approx(9 / (1 + 9 + 2))


def test_a_better_fit_of_another_pose_shares_the_chance_with_the_first(estimator):
    turned = fit_of(estimator, 9, 9 / 10, np.diag([-1.0, -1, 1]))
    assert succeeding(fit_of(estimator, 3, 3 / 4), turned).score == pytest.approx(9 / (1 + 9 + 3))
