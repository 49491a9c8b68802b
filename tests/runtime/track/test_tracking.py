from dataclasses import replace

import numpy as np
import pytest
from msgspec import structs

from posert import Pose, PoseEstimator, Tracker
from posert.geometry import rotations
from posert.geometry.symmetry import Symmetry
from posert.render.scene import draw_scene
from tests.world import CAMERA, background, box_renderer, scene_of


def noisy(image, rng):
    return (image + rng.standard_normal(image.shape, np.float32) * 6).clip(0, 255).astype(np.uint8)


def follow(estimator, frames):
    tracker = Tracker(estimator)
    return [tracker.update(frame, CAMERA, index / 30) for index, frame in enumerate(frames)]


def test_jitter_at_rest_is_halved(estimator, shot):
    rng = np.random.default_rng(0)
    tracks = [track for (track,) in follow(estimator, (noisy(shot.image, rng) for _ in range(70)))][15:]
    for field in ("rotation", "translation_m"):
        raw, smooth = (np.array([getattr(getattr(t, kind), field) for t in tracks]) for kind in ("raw", "pose"))
        assert np.linalg.norm(smooth.std(0)) < np.linalg.norm(raw.std(0)) / 2


def test_the_filter_lags_under_a_frame_at_90_degrees_a_second(estimator):
    frames = (scene_of((3 * index, 30, 0), (index / 400 - 0.1, 0, 0.5)).image for index in range(60))
    tracks = [track for (track,) in follow(estimator, frames)][10:]
    raw, smooth = (
        np.array([rotations.to_angles(getattr(track, kind).quaternion_xyzw)[0] for track in tracks])
        for kind in ("raw", "pose")
    )
    assert {track.id for track in tracks} == {1}
    assert 0 < (raw - smooth).mean() < 3


def test_loss_is_reported_and_the_id_comes_back(estimator, shot):
    moved = scene_of((80, 20, 0), (-0.1, 0.05, 0.5)).image
    states = [(t.id, t.state) for (t,) in follow(estimator, [shot.image] * 5 + [background()] * 10 + [moved] * 5)]
    assert states[:5] == [(1, "tracked")] * 5
    assert states[7:15] == [(1, "lost")] * 8
    assert states[18:] == [(1, "tracked")] * 2


def test_two_instances_keep_their_ids_as_they_pass(estimator):
    turn = rotations.to_matrix(rotations.from_angles(np.array([30.0, 30, 0])))
    places = [np.array([[x, -0.04, 0.55], [-x, 0.04, 0.55]]) for x in np.linspace(-0.15, 0.15, 40)]
    frames = (
        draw_scene([(box_renderer(), turn, at) for at in pair], CAMERA, background()).image_bgr for pair in places
    )
    seen = {(track.id, track.pose.translation_m[1] > 0) for tracks in follow(estimator, frames) for track in tracks}
    assert len(seen) == 2


def test_the_detector_rests_between_detections(estimator, shot, monkeypatch):
    calls, estimate = [], estimator.estimate
    monkeypatch.setattr(estimator, "estimate", lambda *arguments: calls.append(1) or estimate(*arguments))
    assert all(track.raw for (track,) in follow(estimator, [shot.image] * 31))
    assert len(calls) == 3


@pytest.mark.parametrize("spec", ["z2", "z"])
def test_a_symmetric_object_never_flips(estimator, shot, monkeypatch, spec):
    centre, obj = np.array([0.3, 0, 0]), estimator.model.objects[0]
    symmetry = Symmetry.parse(spec, centre)
    model = replace(estimator.model, objects=(replace(obj, spec=structs.replace(obj.spec, symmetry=symmetry)),))
    flipping, rng = PoseEstimator(model, "cpu"), np.random.default_rng(0)

    def any_equivalent(*_):
        q = rotations.multiply(shot.quaternion, rng.choice(symmetry.sampled_xyzw))
        rotation = rotations.to_matrix(q)
        return [Pose(obj.spec.label, 1.0, shot.box, rotation, q, shot.translation_m - rotation @ centre)]

    monkeypatch.setattr(flipping, "estimate", any_equivalent)
    monkeypatch.setattr(flipping, "follow", any_equivalent)
    poses = [track.pose for (track,) in follow(flipping, [shot.image] * 20)]
    assert all(np.allclose(pose.rotation, poses[0].rotation, atol=1e-6) for pose in poses)
    assert all(np.allclose(pose.translation_m, poses[0].translation_m, atol=1e-6) for pose in poses)
