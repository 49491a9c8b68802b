import dataclasses
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

from posert import InputError, PoseEstimator
from posert.geometry import boxes, rotations
from posert.render.scene import draw_scene
from tests.geometry.test_camera import WIDE
from tests.world import CAMERA, background, box_renderer, random_shots, scene_of


def test_it_finds_the_box_and_its_pose(estimator):
    angles, shares = [], []
    for shot in random_shots(20):
        (pose,) = estimator.estimate(shot.image, camera=CAMERA)
        assert pose.label == "paper_box"
        assert np.allclose(pose.rotation, rotations.to_matrix(pose.quaternion_xyzw))
        angles.append(rotations.angle_deg(pose.quaternion_xyzw, shot.quaternion))
        shares.append(np.linalg.norm(pose.translation_m - shot.translation_m) / shot.translation_m[2])
    assert np.median(angles) < 3
    assert np.median(shares) < 0.03


def test_refinement_beats_the_codebooks_spacing(estimator):
    plain = PoseEstimator(estimator.model, "cpu", refine=False)
    errors = [
        [
            rotations.angle_deg(each.estimate(s.image, [s.box], camera=CAMERA)[0].quaternion_xyzw, s.quaternion)
            for each in (estimator, plain)
        ]
        for s in random_shots(20)
    ]
    refined, retrieved = np.median(errors, 0)
    assert refined < retrieved / 2


def test_the_ray_and_the_lens_are_taken_into_account(estimator):
    shot = scene_of((200, 25, -20), (0.26, 0.15, 0.45), WIDE)
    placed, unplaced = (estimator.estimate(shot.image, [shot.box], camera=camera)[0] for camera in (WIDE, None))
    assert rotations.angle_deg(placed.quaternion_xyzw, shot.quaternion) < 5
    assert np.linalg.norm(placed.translation_m - shot.translation_m) < 0.02
    assert rotations.angle_deg(unplaced.quaternion_xyzw, shot.quaternion) > 20
    assert unplaced.translation_m is None


@pytest.mark.parametrize("scale", [0.5, 1, 6])
def test_several_instances_near_and_far_at_any_frame_size(estimator, scale):
    turn = rotations.to_matrix(rotations.from_angles(np.array([40.0, 30, 0])))
    places = np.array([[-0.04, 0, 0.2], [0.2, -0.1, 0.6], [0.35, 0.25, 1.1]])
    scene = draw_scene([(box_renderer(), turn, place) for place in places], CAMERA, background(1))
    poses = estimator.estimate(cv2.resize(scene.image_bgr, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))
    assert len(poses) == 3
    assert boxes.iou(np.array([pose.box_xyxy for pose in poses]), scene.boxes_xyxy * scale).max(0).min() > 0.75


def test_background_gives_no_pose_and_a_given_label_is_kept(estimator):
    assert [estimator.estimate(background(seed)) for seed in range(8)] == [[]] * 8
    unknown, named = estimator.estimate(background(), [[100, 100, 200, 200]] * 2, [None, "cracker_box"])
    assert (unknown.label, named.label) == (None, "cracker_box")
    assert max(unknown.score, named.score) < 0.2


def test_any_number_of_boxes_comes_back_in_order(estimator, shot):
    given = np.array([shot.box, [-50, -50, 40, 40], [900, 900, 950, 950], [-9e5, -9e5, 9e5, 9e5]] * 18)
    poses = estimator.estimate(shot.image, given, camera=CAMERA)
    assert [pose.label for pose in poses] == ["paper_box", None, None, None] * 18
    assert (np.array([pose.box_xyxy for pose in poses]) == given).all()
    assert np.isfinite([pose.translation_m for pose in poses]).all()
    assert estimator.estimate(shot.image, []) == estimator.estimate(shot.image, np.zeros((0, 4)), []) == []


def test_arrays_in_any_layout_give_the_same_pose(estimator, shot):
    read_only = shot.image.copy()
    read_only.flags.writeable = False
    frames = read_only, np.asfortranarray(shot.image), shot.image[..., ::-1].copy()[..., ::-1]
    expected = estimator.estimate(shot.image)[0].to_dict()
    for frame in (*frames, cv2.cvtColor(shot.image, cv2.COLOR_BGR2BGRA)):
        assert estimator.estimate(frame)[0].to_dict() == expected


FRAME = np.zeros((48, 64, 3), np.uint8)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"frame_bgr": None}, "cv2.imread"),
        ({"frame_bgr": FRAME / 255}, "float64"),
        ({"frame_bgr": FRAME.transpose(2, 0, 1)}, "channels first"),
        ({"frame_bgr": FRAME[:0]}, "shape"),
        ({"frame_bgr": np.broadcast_to(np.uint8(0), (20000, 20000, 3))}, "limit"),
        ({"boxes_xyxy": [[0, 0, 5, 5], [0, np.nan, 5, 5]]}, "Box 1 .* finite"),
        ({"boxes_xyxy": [[0, 0, 5, 5], [9, 0, 5, 5]]}, "Box 1 .* inverted"),
        ({"boxes_xyxy": [[5, 0, 5, 5]]}, "Box 0 .* empty"),
        ({"boxes_xyxy": [[0, 0, 5]]}, "shape"),
        ({"boxes_xyxy": np.ones((5000, 4))}, "limit"),
        ({"boxes_xyxy": [[0, 0, 5, 5]], "labels": ["cup"]}, "'cup'.* paper_box"),
        ({"boxes_xyxy": [[0, 0, 5, 5]], "labels": []}, "each of the 1 boxes"),
        ({"camera": np.eye(3)}, "posert.Camera"),
        ({"camera": CAMERA, "depth_m": np.ones((48, 64), np.uint16)}, "float array in metres"),
        ({"camera": CAMERA, "depth_m": np.full((48, 64), 800.0)}, "millimetres"),
        ({"camera": CAMERA, "depth_m": np.ones((24, 48))}, "aligned"),
        ({"depth_m": np.ones((48, 64))}, "needs a camera"),
    ],
)
def test_bad_input_names_its_cause(estimator, arguments, cause):
    with pytest.raises(InputError, match=cause):
        estimator.estimate(**{"frame_bgr": FRAME} | arguments)


def test_a_pose_is_frozen_and_owns_its_arrays(estimator, shot):
    (pose,) = estimator.estimate(shot.image, shot.box[None], camera=CAMERA)
    assert all(
        getattr(pose, name).flags.owndata for name in ("box_xyxy", "rotation", "quaternion_xyzw", "translation_m")
    )
    with pytest.raises(dataclasses.FrozenInstanceError):
        pose.score = 0


def test_threads_and_two_estimators_do_not_disturb_each_other(estimator):
    frames = [shot.image for shot in random_shots(6)] * 4
    expected = [estimator.estimate(frame)[0].rotation for frame in frames]
    with PoseEstimator(backend="cpu", threads=1) as other, ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda each, frame: each.estimate(frame)[0].rotation, [estimator, other] * 12, frames))
    assert np.allclose(found, expected, atol=1e-4)
    other.close()
    with pytest.raises(InputError, match="closed"):
        other.estimate(frames[0])


def test_an_idle_estimator_does_not_spin(estimator, shot):
    estimator.estimate(shot.image, camera=CAMERA)
    time.sleep(0.2)
    before = time.process_time()
    time.sleep(0.4)
    assert time.process_time() - before < 0.04


def test_importing_and_running_leave_the_host_process_alone(tmp_path):
    program = """
import logging, os, signal, sys, threading
state = lambda: (threading.active_count(), logging.root.handlers[:], signal.getsignal(2), signal.getsignal(15))
before, environment = state(), dict(os.environ)
import posert
assert "numpy" not in sys.modules and environment == dict(os.environ)
import cv2, faiss, numpy
threads = cv2.getNumThreads(), faiss.omp_get_max_threads()
with posert.PoseEstimator(backend="cpu") as estimator:
    estimator.estimate(numpy.zeros((99, 99, 3), "u1"), [[0, 0, 50, 50]])
assert state() == before and threads == (cv2.getNumThreads(), faiss.omp_get_max_threads())
assert not {"torch", "scipy", "trimesh"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True, env={"HOME": str(tmp_path)})
    assert [path.name for path in tmp_path.glob(".cache/*")] == ["posert"]  # and no telemetry
