import json

import numpy as np
import pytest

from posert import Pose, PoseEstimator
from posert.data.sample import Sample
from posert.evaluation import metrics
from posert.evaluation.bop_errors import largest_distances, recalls
from posert.evaluation.bop_labels import match_objects
from posert.evaluation.detection import DetectionScores
from posert.evaluation.evaluate import evaluate
from posert.evaluation.truth import Truth
from posert.geometry import rotations
from posert.onboarding.scoring import fit_score
from tests.world import CAMERA, DATA, ROOT, command, needs_data, random_shots, write_labelled


def pose(label, box, azimuth=0.0, score=0.9, z=1.0):
    q = rotations.from_angles(np.array([azimuth, 0, 0]))
    return Pose(label, score, np.array(box, float), rotations.to_matrix(q), q, np.array([0, 0, z]))


def sample(label, box):
    return Sample(ROOT, label, np.array(box, float), pose(label, box).quaternion_xyzw, np.array([0, 0, 1.0]), CAMERA)


def test_errors_and_a_wrong_label(estimator):
    truth, box = Truth(estimator.model, {}), [0, 0, 9, 9]
    answers = pose("paper_box", box, 4, z=1.005), pose("paper_box", box, 12, z=1.03), pose("cracker_box", box)
    row = metrics.tabulate([truth.outcome(sample("paper_box", box), answer, 640) for answer in answers])["(all)"]
    wanted = {"under_5": 1 / 3, "under_15": 2 / 3, "median_deg": 12, "class_accuracy": 2 / 3, "add_accuracy": 1 / 3}
    assert {key: row[key] for key in wanted} == pytest.approx(wanted)
    assert row["translation_mm"] == pytest.approx(17.5)


def test_recall_counts_selected_objects_and_precision_all(estimator):
    samples = [sample("paper_box", [x, 0, x + 10, 10]) for x in (0, 20, 40)]
    scores = DetectionScores(Truth(estimator.model, {}), samples[:2])
    found = [pose("paper_box", [x, 0, x + 10, 10], 30) for x in (1, 0, 40)] + [pose("cracker_box", [20, 0, 30, 10])]
    scores.add(np.zeros((480, 640)), samples, found)
    summary = scores.summary(with_avp=True)
    row = summary["table"]["paper_box"]
    assert (summary["precision"], row["recall"], row["avp_4"], row["avp_8"]) == (0.5, 0.5, 0.5, 0)


def test_mssd_and_mspd_by_hand():
    corners, true = np.array([[0.1, 0, 0], [-0.1, 0, 0]]), np.eye(4)
    true[2, 3], half_turn = 1, np.diag([-1.0, -1, 1, 1])
    found = true @ half_turn
    found[0, 3] = 0.025
    assert largest_distances(corners, np.eye(4)[None], found, true, CAMERA) == pytest.approx((0.225, 0.225 * 560))
    distances = largest_distances(corners, np.array([np.eye(4), half_turn]), found, true, CAMERA)
    assert distances == pytest.approx((0.025, 14))
    assert recalls(*distances, diameter_m=0.2, width_px=640) == (0.8, 0.8)
    assert recalls(*distances, diameter_m=0.2, width_px=1280)[1] == 0.9


def test_a_data_sets_own_name_and_origin_are_mapped_and_the_summary_comes_first(tmp_path):
    shift_m = np.array([0.05, 0, -0.1])
    shots = [
        s._replace(translation_m=s.translation_m - rotations.to_matrix(s.quaternion) @ shift_m) for s in random_shots(4)
    ]
    labels = write_labelled(tmp_path, shots, label="carton")
    lines = command("eval", "--data", labels, "--map", "carton=paper_box:50,0,-100").stdout.splitlines()
    assert lines[0].split()[-4:] == ["MSSD", "MSPD", "sure", "right"] and any("BOP's average" in line for line in lines)
    assert all(float(cell[:-1]) > 90 for cell in lines[2].split()[-4:-2])
    assert "carton" in command("eval", "--data", labels, "--map", "carton", status=2).stderr


@needs_data
def test_a_bop_mesh_of_the_same_size_is_matched_with_its_published_shift(estimator):
    shift_mm = json.loads((DATA / "ycbv/names.json").read_text())["5"]["shift_mm"]
    matches = match_objects(estimator.model, DATA / "ycbv")
    assert {name: match.label for name, match in matches.items()} == {
        "obj_000002": "cracker_box",
        "obj_000005": "mustard_bottle",
    }
    assert matches["obj_000005"].shift_m * 1000 == pytest.approx(shift_mm, abs=1)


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
    assert given["median_deg"] <= 5.5 and given["under_20"] >= 0.91 and given["translation_share"] <= 0.016
    assert given["sure"] >= 0.6 and given["right_if_sure"] >= 0.9
    assert found["recall"] >= 0.87 and report["detected"]["precision"] >= 0.95 and found["under_20"] >= 0.83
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
