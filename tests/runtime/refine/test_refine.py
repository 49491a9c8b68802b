import json
from dataclasses import replace

import cv2
import numpy as np
import pytest

from posert import InputError, ModelError, Pose, PoseEstimator
from posert.geometry import rotations
from posert.model.model import BUILT_IN, REFINER
from posert.render.scene import draw_scene
from tests.geometry.test_camera import WIDE
from tests.world import CAMERA, background, box_renderer, error_of, matrix_of, random_shots, scene_of, start_near


def with_moved_origin(estimator, shift_m):
    """The built-in model, with the box's mesh moved away from its origin."""
    box = estimator.model.objects[0]
    shape = replace(box.shape, hull_m=box.shape.hull_m + shift_m, points_m=(box.shape.points_m + shift_m).astype("f4"))
    return PoseEstimator(replace(estimator.model, objects=(replace(box, shape=shape),)), "cpu")


def test_starts_ten_degrees_off_end_close_and_inside_their_covariance(estimator):
    rng, errors, inside = np.random.default_rng(0), [], []
    for shot in random_shots(40):
        (pose,) = estimator.refine(shot.image, [start_near(shot, rng, share=0.05)], CAMERA)
        errors.append(error_of(pose, shot))
        turn = cv2.Rodrigues(pose.rotation @ rotations.to_matrix(shot.quaternion).T)[0][:, 0]
        gap = np.concatenate([pose.translation_m - shot.translation_m, turn])
        inside.append(gap @ np.linalg.solve(pose.covariance, gap) / 12.59)
    assert (np.median(errors, 0) < [1.5, 0.005]).all()
    assert (np.array(inside) < 1).mean() >= 0.85 and np.median(inside) > 0.03


def test_a_pose_has_every_field_in_json(estimator, shot):
    (pose,) = estimator.refine(shot.image, [Pose.from_matrix("paper_box", matrix_of(shot))], CAMERA)
    record = json.loads(json.dumps(pose.to_dict()))
    assert np.allclose(record["matrix"], matrix_of(shot), atol=0.03) and np.abs(pose.box_xyxy - shot.box).max() < 3
    assert np.linalg.eigvalsh(record["covariance"]).min() > 0
    assert record["visible"] > 0.9 and record["score"] > 0.9 and record["used_depth"] is False
    unplaced = estimator.estimate(shot.image)[0]
    assert (unplaced.matrix, unplaced.covariance, unplaced.visible) == (None, None, None)


def test_a_wide_lens_is_drawn_through(estimator):
    shot = scene_of((200, 25, -20), (0.26, 0.15, 0.45), WIDE)
    (pose,) = estimator.refine(shot.image, [start_near(shot, np.random.default_rng(0))], WIDE)
    assert np.less(error_of(pose, shot), [3, 0.012]).all()


def test_a_distant_origin_changes_the_report_and_not_the_fit(estimator, shot):
    shift_m = np.array([1.5, -0.4, 0.3])
    (near,), (far,) = (
        each.estimate(shot.image, camera=CAMERA) for each in (estimator, with_moved_origin(estimator, shift_m))
    )
    assert np.linalg.norm(far.rotation @ shift_m + far.translation_m - near.translation_m) < 0.002
    # The covariance of the far origin, carried back along the lever, is that of the near one.
    back = np.eye(6)
    back[:3, 3:] = np.cross(np.eye(3), far.rotation @ shift_m).T
    assert np.allclose(np.diag(back @ far.covariance @ back.T), np.diag(near.covariance), rtol=0.5)
    assert far.covariance[:3, :3].trace() > 5 * near.covariance[:3, :3].trace()


@pytest.mark.parametrize(
    "edges", [[-0.1, -0.1, 0.1, 0.1], [0, 0, -0.25, 0], [0, 0.4, 0, 0]], ids=["loose", "cut", "part"]
)
def test_a_box_is_only_a_hint(estimator, edges):
    errors = []
    for shot in random_shots(12):
        hint = shot.box + np.tile(shot.box[2:] - shot.box[:2], 2) * edges
        errors.append(error_of(estimator.estimate(shot.image, [hint], ["paper_box"], CAMERA)[0], shot))
    assert (np.percentile(errors, 80, 0) < [4, 0.015]).all()


def test_an_object_cut_by_the_frame_is_placed_and_called_partly_visible(estimator):
    shot = scene_of((30, 30, 10), (0.0, 0.205, 0.5))
    (pose,) = estimator.estimate(shot.image, [np.minimum(shot.box, [640, 480] * 2)], ["paper_box"], CAMERA)
    assert np.less(error_of(pose, shot), [6, 0.025]).all() and 0.35 < pose.visible < 0.75


def test_wrong_poses_score_low(estimator, shot):
    right, flipped, behind, around, outside = (matrix_of(shot) for _ in range(5))
    flipped[:3, :3] = flipped[:3, :3] @ np.diag([-1, -1, 1])
    behind[2, 3], around[:3, 3], outside[0, 3] = -0.5, 0.001, 2
    starts = [Pose.from_matrix("paper_box", each) for each in (right, flipped, behind, around, outside)]
    good, *bad = estimator.refine(shot.image, [*starts, Pose.from_matrix("mustard_bottle", right)], CAMERA)
    assert good.score > 0.9 and max(pose.score for pose in bad) < 0.5
    assert estimator.refine(shot.image * 0, starts[:1], CAMERA)[0].score < 0.1


def test_twins_that_touch_each_get_their_own_pose(estimator):
    turn = rotations.to_matrix(rotations.from_angles(np.array([15.0, 35, 0])))
    places = [[0, 0, 0.6] + turn[:, 0] * np.ptp(estimator.bounds_m["paper_box"][:, 0]) * step for step in (-1, 0, 1)]
    scene = draw_scene([(box_renderer(), turn, place) for place in places], CAMERA, background(2))
    poses = estimator.estimate(scene.image_bgr, scene.boxes_xyxy, camera=CAMERA)
    assert np.linalg.norm(np.array([pose.translation_m for pose in poses]) - places, axis=1).max() < 0.02


def test_a_mono_camera_finds_an_object_on_a_plain_table(estimator):
    table, errors = np.linspace(90, 160, 480).astype(np.uint8)[:, None, None].repeat(640, 1).repeat(3, 2), []
    for shot in random_shots(6):
        grey = cv2.cvtColor(np.where(shot.depth_m[..., None] > 0, shot.image, table), cv2.COLOR_BGR2GRAY)
        (pose,) = estimator.estimate(grey, camera=CAMERA)
        errors.append(error_of(pose, shot))
    assert (np.max(errors, 0) < [5, 0.02]).all()


def test_grey_frames_are_refined(estimator):
    rng = np.random.default_rng(0)
    greys = [(cv2.cvtColor(shot.image, cv2.COLOR_BGR2GRAY), shot) for shot in random_shots(10)]
    errors = [error_of(estimator.refine(grey, [start_near(shot, rng)], CAMERA)[0], shot) for grey, shot in greys]
    assert (np.median(errors, 0) < [2.5, 0.008]).all()


@pytest.mark.parametrize(
    ("label", "change", "cause"),
    [
        ("cup", lambda matrix: matrix, "'cup'.*paper_box"),
        ("paper_box", lambda matrix: matrix.T, "transposed"),
        ("paper_box", lambda matrix: matrix[:3], "4 x 4"),
        ("paper_box", lambda matrix: matrix * [1, 1, -1, 1], "mirrors"),
        ("paper_box", lambda matrix: matrix * np.nan, "finite"),
        ("paper_box", lambda matrix: np.vstack([matrix[:3] * [1, 1, 1, 1000], matrix[3]]), "millimetres"),
    ],
)
def test_a_bad_start_names_its_cause(estimator, shot, label, change, cause):
    with pytest.raises(InputError, match=cause):
        estimator.refine(shot.image, [Pose.from_matrix(label, change(matrix_of(shot)))], CAMERA)


def test_what_cannot_be_refined_says_why(estimator, shot):
    start = Pose.from_matrix("paper_box", matrix_of(shot))
    assert estimator.refine(shot.image, [], CAMERA) == []
    for starts, camera, cause in (([start], None, "camera"), (start, CAMERA, "list"), ([np.eye(4)], CAMERA, "Pose")):
        with pytest.raises(InputError, match=cause):
            estimator.refine(shot.image, starts, camera)
    for model, refiner in ((REFINER, None), (None, BUILT_IN)):
        with pytest.raises(ModelError, match="refiner"):
            PoseEstimator(model, "cpu", refiner=refiner)
