import json
from dataclasses import replace

import cv2
import numpy as np
import pytest

from posert import InputError, Pose
from posert.geometry.symmetry import Symmetry
from posert.rig.extrinsics import Extrinsics
from posert.rig.grasps import deviations, nearest_grasp
from posert.rig.workspace import Workspace
from tests.rig.scenes import transform

MOUNT = transform([0, 0, 90], [0.1, 0.2, 0.3])


@pytest.mark.parametrize(
    "value", [MOUNT.tolist(), {"translation_m": [0.1, 0.2, 0.3], "quaternion_xyzw": [0, 0, 0.707, 0.707]}]
)
def test_extrinsics_place_a_fixed_or_a_wrist_camera(tmp_path, value):
    path, arm = tmp_path / "cell.json", transform([180, 0, 0], [0.5, 0, 0.4])
    path.write_text(json.dumps({"base_from_camera": value}))
    assert np.allclose(Extrinsics.load(path).base_from_camera(), MOUNT)
    path.write_text(json.dumps({"flange_from_camera": value}))
    assert np.allclose(Extrinsics.load(path).base_from_camera(arm), arm @ MOUNT)
    with pytest.raises(InputError, match="on the wrist"):
        Extrinsics.load(path).base_from_camera()


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (MOUNT.tolist(), "either base_from_camera"),
        ({"camera_from_base": MOUNT.tolist()}, "either base_from_camera"),
        ({"base_from_camera": MOUNT.T.tolist()}, "transposed"),
        ({"base_from_camera": transform([0, 0, 90], [100, 200, 300]).tolist()}, "in metres"),
        ({"base_from_camera": {"translation_m": [0, 0, 0], "quaternion": [1, 0, 0, 0]}}, "quaternion_xyzw"),
    ],
)
def test_ambiguous_extrinsics_are_refused(tmp_path, document, cause):
    (tmp_path / "cell.json").write_text(json.dumps(document))
    with pytest.raises(InputError, match=f"cell.json.*{cause}"):
        Extrinsics.load(tmp_path / "cell.json")


def test_the_workspace_tests_an_object_by_its_middle():
    workspace, bounds_m = Workspace.parse("0.2,-0.3,0, 0.8,0.3,inf"), np.array([[1.5, 0, 0], [1.6, 0.1, 0.1]])
    assert workspace.holds(transform([0, 0, 90], [0.5, -1.5, 0]), bounds_m)
    assert not workspace.holds(transform([0, 0, 0], [0.5, 0, 0]), bounds_m)


@pytest.mark.parametrize("text", ["0,0,0,1,1", "0.2,0.8,-0.3,0.3,0,0.4", "0,0,0,500,500,300", "0,0,0,1,1,nan"])
def test_a_mistyped_workspace_is_refused(text):
    with pytest.raises(InputError, match="workspace"):
        Workspace.parse(text)


@pytest.mark.parametrize(
    ("spec", "step_deg", "turn_deg"), [("none", 360, 100), ("z2", 180, -80), ("z4", 90, 10), ("z", 37, 0)]
)
def test_the_nearest_grasp_turns_the_tool_least_however_the_part_was_seen(spec, step_deg, turn_deg):
    centre, down = transform([0, 0, 0], [1.5, 0.2, 0]), transform([180, 0, 0], [0.02, 0, 0.05])
    symmetry, place = Symmetry.parse(spec, centre[:3, 3]), [0.5, 0.1, 0]
    for step in range(4):
        part = transform([0, 0, 100 + step * step_deg], place) @ np.linalg.inv(centre)
        grasp = nearest_grasp(part, centre @ down, symmetry, transform([180, 0, 0]))
        assert np.allclose(grasp, transform([0, 0, turn_deg], place) @ down, atol=1e-6)


def test_deviations_are_those_of_the_middle_and_leave_out_a_free_spin():
    bounds_m, rng = np.array([[1.4, -0.1, 0], [1.6, 0.1, 0.2]]), np.random.default_rng(0)
    middle, placed = transform([0, 0, 0], bounds_m.mean(0)), transform([20, 50, 0], [0, 0, 1])
    moves = zip(rng.normal(0, [0.5, 0.2, 3], (2000, 3)), rng.normal(0, 0.002, (2000, 3)), strict=True)
    tries = [placed @ middle @ transform(*move) @ np.linalg.inv(middle) for move in moves]
    errors = [[*each[:3, 3], *cv2.Rodrigues(each[:3, :3] @ placed[:3, :3].T)[0].ravel()] for each in tries]
    pose = replace(Pose.from_matrix("part", placed), covariance=np.cov(np.transpose(errors)))
    assert deviations(pose, Symmetry(), bounds_m) == pytest.approx((0.003, 3), rel=0.3)
    assert deviations(pose, Symmetry.parse("z", bounds_m.mean(0)), bounds_m)[1] == pytest.approx(0.5, rel=0.1)
    assert deviations(replace(pose, covariance=None), Symmetry(), bounds_m) == (np.inf, np.inf)
