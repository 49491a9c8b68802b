import json

import numpy as np
import pytest

from posert import Pose, PoseEstimator
from posert.data.sample import Sample
from posert.evaluation import metrics
from posert.evaluation.detection import DetectionScores
from posert.evaluation.evaluate import evaluate
from posert.evaluation.truth import Truth
from posert.geometry import rotations
from posert.onboarding.scoring import fit_score
from tests.world import CAMERA, DATA, ROOT, command, needs_data


def pose(label, box, azimuth=0.0, score=0.9, z=1.0):
    q = rotations.from_angles(np.array([azimuth, 0, 0]))
    return Pose(label, score, np.array(box, float), rotations.to_matrix(q), q, np.array([0, 0, z]))


def sample(label, box):
    return Sample(ROOT, label, np.array(box, float), pose(label, box).quaternion_xyzw, np.array([0, 0, 1.0]), CAMERA)


def test_errors_and_a_wrong_label(estimator, tmp_path):
    truth, box = Truth(estimator.model, tmp_path), [0, 0, 9, 9]
    answers = pose("paper_box", box, 4, z=1.005), pose("paper_box", box, 12, z=1.03), pose("cracker_box", box)
    row = metrics.tabulate([truth.outcome(sample("paper_box", box), answer) for answer in answers])["(all)"]
    wanted = {"under_5": 1 / 3, "under_15": 2 / 3, "median_deg": 12, "class_accuracy": 2 / 3, "add_accuracy": 1 / 3}
    assert {key: row[key] for key in wanted} == pytest.approx(wanted)
    assert row["translation_mm"] == pytest.approx(17.5)


def test_recall_counts_selected_objects_and_precision_all(estimator, tmp_path):
    samples = [sample("paper_box", [x, 0, x + 10, 10]) for x in (0, 20, 40)]
    scores = DetectionScores(Truth(estimator.model, tmp_path), samples[:2])
    found = [pose("paper_box", [x, 0, x + 10, 10], 30) for x in (1, 0, 40)] + [pose("cracker_box", [20, 0, 30, 10])]
    scores.add(None, samples, found)
    summary = scores.summary(with_avp=True)
    row = summary["table"]["paper_box"]
    assert (summary["precision"], row["recall"], row["avp_4"], row["avp_8"]) == (0.5, 0.5, 0.5, 0)


def test_average_precision_by_hand():
    assert metrics.average_precision(np.array([4, 3, 2, 1]), np.array([1, 0, 1, 1]), 4) == (1 + 0.75 + 0.75) / 4


def test_a_fitted_score_recovers_the_true_odds():
    rng = np.random.default_rng(0)
    features = np.column_stack([np.ones(20_000), rng.normal(5, 0.5, 20_000)])
    is_right = rng.random(20_000) < 1 / (1 + np.exp(14 - 3 * features[:, 1]))
    assert fit_score(features, is_right)[:2] == pytest.approx((-14, 3), rel=0.05)


@needs_data
def test_the_lmo_model_keeps_its_documented_accuracy(tmp_path):
    arguments = "--data", DATA / "lmo", "--where", "visible>=0.7", "--json", "--bop-results", tmp_path / "bop.csv"
    report = json.loads(command("eval", ROOT / "models/lmo.pose", *arguments).stdout)
    given, found = (report[mode]["table"]["(all)"] for mode in ("labels_given", "detected"))
    assert given["median_deg"] <= 9.2 and given["under_20"] >= 0.84 and given["translation_share"] <= 0.05
    assert found["recall"] >= 0.78 and report["detected"]["precision"] >= 0.85 and found["under_20"] >= 0.66
    row = (tmp_path / "bop.csv").read_text().splitlines()[1].split(",")
    assert (row[0], len(row[4].split()), 500 < float(row[5].split()[2]) < 1500) == ("2", 9, True)


@needs_data
@pytest.mark.parametrize(
    ("name", "where", "mode", "median_deg"),
    [("linemod-crops", [], "refined", 3.2), ("pascal3d", ["easy=1"], "labels_given", 13.7)],
)
def test_the_other_models_keep_theirs(name, where, mode, median_deg):
    report = evaluate(PoseEstimator(ROOT / "models" / f"{name}.pose"), DATA / name / "val.csv", where).report
    assert report[mode]["table"]["(all)"]["median_deg"] <= median_deg
