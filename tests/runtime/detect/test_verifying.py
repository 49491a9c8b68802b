from dataclasses import replace
from functools import partial

import cv2
import numpy as np
from msgspec import structs

from posert import PoseEstimator
from posert.geometry import boxes
from posert.model.file import load_model, save_model
from posert.runtime.detect import verifying
from posert.runtime.detect.detector import Candidates
from posert.runtime.pipeline import open_network
from posert.runtime.predict.crop_stage import CropStage, Observation
from posert.train.detector.false_alarms import empty_frames, with_false_evidence
from tests.world import CAMERA, background, random_shots


def test_a_box_on_part_of_an_object_grows_to_hold_it(estimator, monkeypatch):
    def count_found():
        verify, count = verifying.Verifier(estimator.model), 0
        for shot in random_shots(20):
            part = shot.box + np.tile(shot.box[2:] - shot.box[:2], 2) * [0, 0, -0.5, -0.4]
            look = partial(CropStage(estimator.model), estimator._pipeline.decoder, Observation(shot.image, CAMERA))
            found = verify(look, Candidates(part[None], np.array([0]), np.array([0.5])), 2)
            count += bool(found and found.is_real[0] and boxes.iou(found.boxes_xyxy, shot.box[None]) > 0.7)
        return count

    with_retries = count_found()
    monkeypatch.setattr(verifying, "_RETRIES", 0)
    assert with_retries >= count_found() + 5


def test_thresholds_from_empty_frames_stop_false_poses_and_keep_true_ones(estimator, shot, monkeypatch, tmp_path):
    monkeypatch.setattr("posert.runtime.detect.detector.CANDIDATE_SCORE", 0.03)
    objects = tuple(replace(obj, spec=structs.replace(obj.spec, false_evidence=-30)) for obj in estimator.model.objects)
    credulous = replace(
        estimator.model, objects=objects, settings=structs.replace(estimator.model.settings, least_evidence=-30)
    )
    networks = [open_network(credulous, name, "cpu", "auto").runner for name in ("pose", "detector")]
    frames = [background(seed) for seed in range(20)]
    save_model(with_false_evidence(credulous, *networks, frames), tmp_path / "wary.pose")
    before, after = (PoseEstimator(model, "cpu") for model in (credulous, load_model(tmp_path / "wary.pose")))
    false_before, false_after = (sum(len(each.estimate(frame)) for frame in frames) for each in (before, after))
    assert false_before > 30 and false_after <= 2 * len(objects) + 1
    assert after.estimate(shot.image)[0].label == "paper_box"


def test_empty_frames_come_from_all_the_photographs_at_a_cameras_size(tmp_path):
    paths = [tmp_path / f"{index}.png" for index in range(60)]
    for index, path in enumerate(paths):
        cv2.imwrite(str(path), np.full((10, 1280 if index < 30 else 100, 3), index, np.uint8))
    frames = [(frame.shape, frame.max()) for frame in empty_frames(None, paths, 3)]
    assert frames == [((5, 640, 3), 0), ((5, 640, 3), 20), ((10, 100, 3), 40)]
