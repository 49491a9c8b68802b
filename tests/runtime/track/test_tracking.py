from dataclasses import replace

import cv2
import numpy as np
import pytest
from msgspec import structs

from posert import InputError, PoseEstimator, Tracker, draw_tracks
from posert.geometry import rotations
from posert.geometry.symmetry import Symmetry
from posert.geometry.transforms import inverse
from posert.render.scene import draw_scene
from posert.runtime.detect.detector import OwnDetector
from posert.runtime.pipeline import Pipeline
from posert.runtime.refine.refiner import Refiner
from tests.runtime.refine.test_refine import with_moved_origin
from tests.world import CAMERA, background, box_renderer, error_of, matrix_of, scene_of

TURN = rotations.to_matrix(rotations.from_angles(np.array([30.0, 30, 0])))


def noisy(image, rng):
    return (image + rng.standard_normal(image.shape, np.float32) * 6).clip(0, 255).astype(np.uint8)


def follow(estimator, frames, fps=30, **options):
    tracker = Tracker(estimator)
    return [tracker.update(frame, CAMERA, index / fps, **options) for index, frame in enumerate(frames)]


def boxes_at(*places):
    return draw_scene([(box_renderer(), TURN, np.array(place)) for place in places], CAMERA, background()).image_bgr


@pytest.fixture(scope="module")
def meshless(estimator):
    objects = tuple(replace(obj, shape=None) for obj in estimator.model.objects)
    return PoseEstimator(replace(estimator.model, objects=objects), "cpu")


@pytest.fixture(params=["estimator", "meshless"])
def either(request):
    return request.getfixturevalue(request.param)


def test_a_repeated_frame_neither_drifts_nor_swings_with_the_detector(estimator, shot):
    poses = [track.pose for (track,) in follow(estimator, [cv2.GaussianBlur(shot.image, (0, 0), 1.2)] * 60)][5:]
    assert max(rotations.angle_deg(pose.quaternion_xyzw, poses[0].quaternion_xyzw) for pose in poses) < 0.5
    assert max(np.linalg.norm(pose.translation_m - poses[0].translation_m) for pose in poses) < 0.002


def test_jitter_at_rest_is_halved(estimator, shot):
    rng = np.random.default_rng(0)
    tracks = [track for (track,) in follow(estimator, (noisy(shot.image, rng) for _ in range(70)))][15:]
    for field in ("rotation", "translation_m"):
        raw, smooth = (np.array([getattr(getattr(t, kind), field) for t in tracks]) for kind in ("raw", "pose"))
        assert np.linalg.norm(smooth.std(0)) < np.linalg.norm(raw.std(0)) / 2


def test_the_filter_lags_under_a_frame_at_90_degrees_a_second(either):
    frames = (scene_of((3 * index, 30, 0), (index / 400 - 0.1, 0, 0.5)).image for index in range(45))
    tracks = [track for (track,) in follow(either, frames)][10:]
    raw, smooth = (
        np.array([rotations.to_angles(getattr(track, kind).quaternion_xyzw)[0] for track in tracks])
        for kind in ("raw", "pose")
    )
    assert {track.id for track in tracks} == {1}
    assert abs((raw - smooth).mean()) < 3


def test_motion_is_predicted_from_time_when_frames_are_dropped(estimator):
    tracker = Tracker(estimator, detect_every=1000)
    for time_s in np.cumsum([0, 1, 1, 1, 1, 1, 1, 6, 1, 8, 2, 7]) / 30:
        shot = scene_of((60 * time_s, 30, 0), (0.3 * time_s - 0.16, 0, 0.55))
        (track,) = tracker.update(shot.image, CAMERA, time_s)
        assert (track.id, track.state, track.time_s) == (1, "tracked", time_s)
        assert np.less(error_of(track.pose, shot), [4, 0.012]).all()


def test_after_a_jump_the_pose_is_the_new_one(estimator, shot):
    turned = scene_of((180, 30, 10), shot.translation_m)
    later = follow(estimator, [shot.image] * 8 + [turned.image] * 3)[8:]
    assert all(error_of(track.pose, turned)[0] < 5 for (track,) in later if track.state == "tracked")
    assert [(track.id, track.state) for track in later[-1]] == [(1, "tracked")]


def test_one_missed_frame_is_lost_and_keeps_the_time_of_its_pose(either, shot):
    before, missed, back = (track for (track,) in follow(either, [shot.image] * 3 + [shot.image * 0, shot.image])[2:])
    assert (missed.state, missed.raw, missed.time_s, missed.pose) == ("lost", None, 2 / 30, before.pose)
    assert (back.id, back.state, back.time_s) == (1, "tracked", 4 / 30)


def test_a_black_frame_a_minute_later_is_not_tracked(either, shot):
    assert {track.state for track in follow(either, [shot.image, shot.image * 0], 1 / 60)[1]} <= {"lost"}


def test_a_given_box_on_black_frames_is_not_tracked(either, shot):
    tracks = follow(either, [shot.image] * 2 + [shot.image * 0] * 3, boxes_xyxy=[shot.box], labels=["paper_box"])
    assert [track.state for (track,) in tracks] == ["tracked"] * 2 + ["lost"] * 3


def test_one_box_starts_a_track_for_a_model_with_no_detector(estimator, shot):
    settings = structs.replace(estimator.model.settings, detector_wh=None)
    objects = tuple(replace(obj, spec=structs.replace(obj.spec, detector_class=0)) for obj in estimator.model.objects)
    tracker = Tracker(PoseEstimator(replace(estimator.model, settings=settings, objects=objects), "cpu"), 2)
    with pytest.raises(InputError, match="no detector"):
        tracker.update(shot.image, CAMERA, 0)
    tracker.update(shot.image, CAMERA, 0, boxes_xyxy=[shot.box])
    assert [tracker.update(shot.image, CAMERA, index / 30)[0].state for index in range(1, 5)] == ["tracked"] * 4


def test_loss_is_reported_and_the_id_comes_back(either, shot):
    moved = scene_of((80, 20, 0), (-0.1, 0.05, 0.5)).image
    states = [(t.id, t.state) for (t,) in follow(either, [shot.image] * 5 + [background()] * 10 + [moved] * 5)]
    assert states == [(1, "tracked")] * 5 + [(1, "lost")] * 10 + [(1, "tracked")] * 5


def test_an_id_does_not_pass_to_a_distant_twin(either):
    tracks = follow(either, [boxes_at([-0.25, 0, 0.6])] * 4 + [boxes_at([0.25, 0, 0.6])] * 4)
    assert all([(track.id, track.state) for track in each] == [(1, "lost"), (2, "tracked")] for each in tracks[4:])


@pytest.mark.parametrize("offset", [[0, 0.08, 0], [0, 0.02, 0.12]], ids=["beside", "behind"])
def test_twins_that_cross_keep_their_ids(estimator, offset):
    pairs = [np.array([[x, -0.02, 0.5], np.add([-x, -0.02, 0.5], offset)]) for x in np.linspace(-0.15, 0.15, 40)]
    seen, everything = set(), follow(estimator, (boxes_at(*pair) for pair in pairs))
    for pair, tracks in zip(pairs, everything, strict=True):
        for track in (track for track in tracks if track.state == "tracked"):
            gaps_m = np.linalg.norm(pair - track.pose.translation_m, axis=1)
            assert gaps_m.min() < 0.04
            seen.add((track.id, gaps_m.argmin()))
    assert len(seen) == 2 and [track.state for track in everything[-1]] == ["tracked"] * 2


def test_a_distant_origin_does_not_move_the_object(estimator):
    shift_m, rng = np.array([1.5, 0, 0]), np.random.default_rng(0)
    shots = [scene_of((2 * index, 30, 0), (0, 0, 0.5)) for index in range(20)]
    tracks = follow(with_moved_origin(estimator, shift_m), (noisy(shot.image, rng) for shot in shots))
    middles_m = np.array([track.pose.rotation @ shift_m + track.pose.translation_m for (track,) in tracks])
    assert np.linalg.norm(middles_m - [0, 0, 0.5], axis=1).max() < 0.01


def test_a_part_at_rest_is_steadier_in_the_base_frame_while_the_camera_circles(estimator):
    tracker, rng, errors = Tracker(estimator), np.random.default_rng(0), []
    for index in range(45):
        shot = scene_of((20 + 4 * index, 35, 0), (0.06 * np.sin(index), 0, 0.5))
        base_from_camera = inverse(matrix_of(shot))  # the base is the part's own frame
        (track,) = tracker.update(noisy(shot.image, rng), CAMERA, index / 30, base_from_camera=base_from_camera)
        assert track.state == "tracked"
        errors.append([(each.transformed(base_from_camera).matrix - np.eye(4))[:3] for each in (track.pose, track.raw)])
    smooth, raw = np.std(errors[10:], 0)
    assert np.linalg.norm(smooth[:, 3]) < 0.8 * np.linalg.norm(raw[:, 3])
    assert np.linalg.norm(smooth[:, :3]) < 0.8 * np.linalg.norm(raw[:, :3])


def test_a_tracked_object_needs_one_comparison_and_no_detector(estimator, shot, monkeypatch):
    tracker, detections, steps = Tracker(estimator), [], []
    find, step = OwnDetector.__call__, Refiner.step
    monkeypatch.setattr(OwnDetector, "__call__", lambda *given: detections.append(1) or find(*given))
    monkeypatch.setattr(Refiner, "step", lambda self, frame, starts: steps.extend(starts) or step(self, frame, starts))
    for index in range(30):
        steps.clear()
        assert tracker.update(shot.image, CAMERA, index / 30)[0].raw
    assert (len(detections), len(steps)) == (2, 1)


def test_a_track_that_passed_its_check_is_seldom_checked_again(estimator, shot, monkeypatch):
    tracker, checks, in_boxes = Tracker(estimator, 1), [], Pipeline.in_boxes
    tracker.update(shot.image, CAMERA, 0)
    monkeypatch.setattr(Pipeline, "detect", lambda *_: [])
    monkeypatch.setattr(Pipeline, "in_boxes", lambda *given: checks.append(index) or in_boxes(*given))
    for index in range(1, 12):
        tracker.update(shot.image, CAMERA, index / 30)
    assert checks == [1, 9]


def test_a_wrong_side_does_not_last(estimator, shot, monkeypatch):
    confirm, tracker = Pipeline.confirm, Tracker(estimator, 5)
    flip = np.diag([-1.0, -1, 1])
    monkeypatch.setattr(
        Pipeline, "confirm", lambda *given: [replace(e, rotation=e.rotation @ flip) for e in confirm(*given)]
    )
    assert error_of(tracker.update(shot.image, CAMERA, 0)[0].pose, shot)[0] > 170
    monkeypatch.setattr(Pipeline, "confirm", lambda *_: [])  # so only the codebook can put it right
    (track,) = [tracker.update(shot.image, CAMERA, index / 30) for index in range(1, 7)][-1]
    assert (track.id, track.state) == (1, "tracked") and error_of(track.pose, shot)[0] < 5


@pytest.mark.parametrize("spec", ["z2", "z"])
def test_a_symmetric_object_never_flips(estimator, shot, monkeypatch, spec):
    obj, rng, refine = estimator.model.objects[0], np.random.default_rng(0), Refiner.__call__
    symmetry = Symmetry.parse(spec, obj.shape.centre_m + [0.01, 0, 0])
    model = replace(estimator.model, objects=(replace(obj, spec=structs.replace(obj.spec, symmetry=symmetry)),))
    flipping, fits = PoseEstimator(model, "cpu"), []

    def any_equivalent(refiner, observation, starts, *limits):
        fits.extend([] if fits else refine(refiner, observation, starts, *limits))
        turned = fits[0].rotation @ rotations.to_matrix(rng.choice(symmetry.sampled_xyzw))
        centre_m = fits[0].centre_m + (fits[0].rotation - turned) @ [0.01, 0, 0]
        return [replace(fits[0], rotation=turned, centre_m=centre_m) for _ in starts]

    monkeypatch.setattr(Refiner, "__call__", any_equivalent)
    poses = [track.pose for (track,) in follow(flipping, [shot.image] * 20)]
    assert all(np.allclose(pose.matrix, poses[0].matrix, atol=1e-6) for pose in poses)


def test_tracks_are_drawn_on_the_objects_outline(estimator, shot):
    tracks = follow(estimator, [shot.image, shot.image * 0])
    drawn, lost = (draw_tracks(shot.image * 0, each, CAMERA, estimator.shapes) for each in tracks)
    ink = drawn.min(2) > 100
    ink[: int(shot.box[1]) - 2] = False  # the caption
    rim = cv2.morphologyEx((shot.depth_m > 0).astype(np.uint8), cv2.MORPH_GRADIENT, np.ones((7, 7), np.uint8))
    assert ink.sum() > 200 and rim[ink].mean() > 0.9 and not lost.any()


def test_a_bad_time_or_camera_pose_is_refused(estimator, shot):
    for options, cause in (({"time_s": np.nan}, "time_s"), ({"base_from_camera": np.eye(3)}, "4 x 4")):
        with pytest.raises(InputError, match=cause):
            Tracker(estimator).update(shot.image, CAMERA, **options)
