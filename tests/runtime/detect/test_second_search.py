from dataclasses import replace

import cv2
import numpy as np
import pytest

from posert import PoseEstimator, Tracker
from posert.geometry import boxes
from posert.runtime.detect.detector import OwnDetector
from posert.runtime.detect.other_views import detect_in_other_views
from posert.runtime.pipeline import Pipeline
from posert.runtime.results import as_pose
from tests.world import CAMERA, background, error_of, scene_of


@pytest.fixture
def blind_when_upright(monkeypatch):
    detect = OwnDetector.__call__

    def only_turned(self, frame, *, turned=False):
        found = detect(self, frame, turned=turned)
        return found.where(np.full(len(found.scores), turned))

    monkeypatch.setattr(OwnDetector, "__call__", only_turned)


@pytest.mark.parametrize("width", [640, 500])
@pytest.mark.parametrize("is_grey", [False, True])
def test_boxes_from_other_views_are_the_frames_own(estimator, width, is_grey):
    shot = scene_of([30, 30, 0], [0.1, 0.12, 0.6])
    frame = cv2.cvtColor(shot.image, cv2.COLOR_BGR2GRAY) if is_grey else shot.image
    with estimator.pipeline() as pipeline:
        found = detect_in_other_views(pipeline.find, estimator.observe(frame[:, :width], None, None))
    assert boxes.iou(shot.box[None], found.boxes_xyxy).max() > 0.7


def test_what_the_detector_misses_is_found_upside_down(estimator, shot, blind_when_upright):
    (pose,) = estimator.estimate(shot.image, camera=CAMERA)
    assert (np.array(error_of(pose, shot)) < [4, 0.015]).all()
    assert not estimator.estimate(background(), camera=CAMERA)
    with PoseEstimator(estimator.model, "cpu", looks=1) as once:
        assert not once.estimate(shot.image, camera=CAMERA)


def test_templates_save_a_good_box_that_the_pose_network_misreads(estimator, shot):
    observation = estimator.observe(shot.image, CAMERA, None)
    with estimator.pipeline() as pipeline:
        (seen,) = pipeline.predict(observation, shot.box[None], np.zeros(1, np.int32), tighten=False)
        misread = replace(seen, rotation=np.roll(np.eye(3), 1, 0) @ seen.rotation, descriptors=None)
        no_detector = replace(pipeline, find=None)
        (found,) = no_detector.search_again(observation, [misread], [])
        assert not no_detector.search_again(observation, [misread], [found])
    assert (np.array(error_of(as_pose(found, observation), shot)) < [4, 0.015]).all()


def test_the_tracker_searches_again_but_seldom(estimator, shot, blind_when_upright, monkeypatch):
    calls, search_again = [], Pipeline.search_again
    monkeypatch.setattr(Pipeline, "search_again", lambda *arguments: calls.append(1) or search_again(*arguments))
    tracker = Tracker(estimator, detect_every=2)
    counts = [len(tracker.update(shot.image, CAMERA, index / 30)) for index in range(22)]
    assert counts == [0] * 4 + [1] * 18 and len(calls) == 2
