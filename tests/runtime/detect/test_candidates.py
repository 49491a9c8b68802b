from dataclasses import replace

import numpy as np
import pytest

from posert.geometry import rotations
from posert.render.scene import draw_scene
from posert.runtime.detect.detector import OwnDetector
from posert.runtime.predict.predictor import Predictor
from posert.runtime.results import as_pose
from tests.world import CAMERA, background, box_renderer, error_of


@pytest.mark.parametrize("axis", range(3))
def test_four_boxes_that_touch_in_a_row_are_all_found(estimator, axis):
    turn = rotations.to_matrix(rotations.from_angles(np.array([20.0, 25, 10]))) @ np.roll(np.eye(3), -axis, 0)
    across = np.abs(turn[0]).argmax()
    step_m = turn[:, across] * np.ptp(estimator.bounds_m["paper_box"][:, across])
    places = [0, 0, 0.55] + np.outer([-1.5, -0.5, 0.5, 1.5], step_m)
    scene = draw_scene([(box_renderer(), turn, place) for place in places], CAMERA, background(axis))
    poses = sorted(estimator.estimate(scene.image_bgr, camera=CAMERA), key=lambda pose: pose.translation_m @ step_m)
    assert [pose.label for pose in poses] == ["paper_box"] * 4
    assert np.linalg.norm([pose.translation_m for pose in poses] - places, axis=1).max() < 0.025
    assert max(rotations.angle_deg(pose.quaternion_xyzw, rotations.from_matrix(turn)) for pose in poses) < 10


def test_faint_peaks_are_offered_only_for_an_object_with_no_clear_one(estimator):
    scores, classes = np.array([0.9, 0.3, 0.2, *np.linspace(0.19, 0.1, 8)]), np.array([0, 0, 0] + [1] * 8)
    boxes = np.arange(11)[:, None] * [25.0, 0, 25, 0] + [0, 0, 20, 20]
    outputs = {"boxes": boxes[None], "scores": scores[None], "classes": classes[None]}
    found = OwnDetector(estimator.model.objects, lambda _: outputs, (320, 240))(np.zeros((240, 320, 3), np.uint8))
    assert found.objects.tolist() == [0, 0, 1, 1, 1, 1] and found.scores.tolist() == scores[[0, 1, 3, 4, 5, 6]].tolist()


def test_a_detection_of_a_part_still_finds_the_whole(estimator, shot):
    part = shot.box + [0, 0, -0.45, -0.2] * np.tile(shot.box[2:] - shot.box[:2], 2)
    observation = estimator.observe(shot.image, CAMERA, None)
    with estimator.pipeline() as pipeline:
        (candidate,) = pipeline.predict(observation, part[None], np.zeros(1, np.int32), tighten=False)
        (found,) = pipeline.confirm(observation, [replace(candidate, presence=0.0)])
    assert (np.array(error_of(as_pose(found, observation), shot)) < [4, 0.015]).all()


def test_the_detectors_belief_decides_which_of_many_faint_candidates_are_tried(estimator, shot):
    corners = np.array([[0, 0], [0, 420], [580, 0], [580, 420], [70, 0]])
    boxes = np.vstack([np.hstack([corners, corners + 55.0]), shot.box])
    observation = estimator.observe(shot.image, CAMERA, None)
    with estimator.pipeline() as pipeline:
        faint = [
            replace(e, presence=0.0) for e in pipeline.predict(observation, boxes, np.zeros(6, "i4"), tighten=False)
        ]
        (found,) = pipeline.confirm(observation, [*faint[:-1], replace(faint[-1], prior=1.0)])
        assert not pipeline.confirm(observation, [*faint[:-1], replace(faint[-1], prior=-1.0)])
    assert (np.array(error_of(as_pose(found, observation), shot)) < [4, 0.015]).all()


def test_a_twin_that_only_the_detector_is_sure_of_is_found_too(estimator, monkeypatch):
    turn = rotations.to_matrix(rotations.from_angles(np.array([20.0, 25, 10])))
    scene = draw_scene([(box_renderer(), turn, np.array([x, 0, 0.6])) for x in (-0.15, 0.15)], CAMERA, background(0))
    monkeypatch.setattr(Predictor, "reframed", lambda self, observation, estimates: list(estimates))
    observation = estimator.observe(scene.image_bgr, CAMERA, None)
    with estimator.pipeline() as pipeline:
        doubtful = [
            replace(each, presence=0.0, prior=3.0) for each in pipeline.detect(observation) if each.presence > 3
        ]
        assert len(pipeline.confirm(observation, doubtful)) == 2
