"""From a mesh file to poses, with no training."""

import logging
import shutil
import threading
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from click.testing import CliRunner

from posert import PoseEstimator, Tracker
from posert.cli import export
from posert.data.datasets import read_dataset
from posert.geometry import boxes, rotations
from posert.geometry.symmetry import Symmetry
from posert.model.file import load_model
from posert.model.model import BUILT_IN
from posert.onboarding.editing import add_objects
from posert.onboarding.training_object import TrainingObject
from posert.render.mesh_files import load_object
from posert.render.raycast import Renderer
from posert.render.scene import draw_scene
from posert.render.views import close_up, drawn_close_up
from posert.runtime.refine.refiner import Refiner
from tests.world import CAMERA, background, blocking, command, random_shots, write_labelled

TURN = rotations.to_matrix(rotations.from_angles(np.array([40.0, 35, 10])))


@pytest.fixture(scope="module")
def bracket(tmp_path_factory):
    """A plain STL in millimetres, with no symmetry and a far origin, exported as on an aarch64 board."""
    path = tmp_path_factory.mktemp("untrained") / "bracket.stl"
    bounds = [[[0, 0, 0], [110, 60, 18]], [[0, 0, 18], [20, 60, 70]], [[70, 0, 18], [100, 25, 45]]]
    parts = [trimesh.creation.box(bounds=np.array(each) + 300) for each in bounds]
    trimesh.util.concatenate(parts).export(path)
    absent = blocking("torch", "embreex", "cascadio")
    command("export", path, "--units", "mm", "--colour", "orange", prelude=absent)
    return path


@pytest.fixture(scope="module")
def model(bracket):
    return load_model(bracket.with_suffix(".pose"))


@pytest.fixture(scope="module")
def untrained(model):
    with PoseEstimator(model, backend="cpu") as opened:
        yield opened


@pytest.fixture(scope="module")
def renderer(bracket):
    mesh = load_object(bracket, "mm")
    return Renderer(replace(mesh, colours_bgr=np.tile(np.float32([0.05, 0.6, 0.9]), (len(mesh.faces), 3, 1))))


def scene(renderer, placed, seed=0):
    """Draw the bracket at each rotation and place of its middle."""
    poses = [(renderer, turn, np.array(middle_m) - turn @ renderer.mesh.centre_m) for turn, middle_m in placed]
    return draw_scene(poses, CAMERA, background(seed))


def placings(count):
    rng = np.random.default_rng(0)
    turns = rotations.to_matrix(rotations.normalise(rng.normal(size=(count, 4))))
    return zip(turns, rng.uniform([-0.12, -0.08, 0.45], [0.12, 0.08, 0.8], (count, 3)), strict=True)


def is_right(pose, renderer, turn, middle_m):
    found_m = pose.translation_m + pose.rotation @ renderer.mesh.centre_m
    is_near = np.linalg.norm(found_m - middle_m) < 0.05 * np.linalg.norm(middle_m)
    return is_near and rotations.angle_deg(pose.quaternion_xyzw, rotations.from_matrix(turn)) < 15


def test_the_model_borrows_the_built_in_network_and_its_terms(model):
    lender = load_model(BUILT_IN)
    assert model.labels == ("bracket",) and model.networks == ["pose"]
    assert model.graphs["pose", "fp32"] == lender.graphs["pose", "fp32"]
    assert lender.settings.about in model.settings.about
    assert model.objects[0].shape.colours_bgr[0].tolist() == [0, 165, 255]


def test_surfels_give_the_ray_casters_view(model, renderer):
    turn = rotations.from_matrix(TURN)
    drawn, cast = drawn_close_up(model.objects[0].shape, turn, 9, 64), close_up(renderer, turn, 9, 64, 2)
    both = (drawn.surface.mask > 0.5) & (cast.surface.mask > 0.5)
    assert both.sum() > 0.9 * max(drawn.surface.mask.sum(), cast.surface.mask.sum())
    assert (
        np.median(np.abs(drawn.surface.depth_m - drawn.distance_m - cast.surface.depth_m + cast.distance_m)[both])
        < 0.003
    )
    assert np.median((drawn.surface.normals * cast.surface.normals).sum(-1)[both]) > 0.95


@pytest.mark.parametrize("has_colour", [True, False])
def test_it_is_posed_in_a_loose_box(model, renderer, has_colour):
    obj = model.objects[0]
    shape = obj.shape if has_colour else replace(obj.shape, colours_bgr=None)
    right = 0
    with PoseEstimator(replace(model, objects=(replace(obj, shape=shape),)), backend="cpu") as estimator:
        for seed, placed in enumerate(placings(6)):
            shot = scene(renderer, [placed], seed % 5)
            (pose,) = estimator.estimate(shot.image_bgr, shot.boxes_xyxy + [-6, -3, 8, 5], ["bracket"], CAMERA)
            right += is_right(pose, renderer, *placed)
    assert right >= 5


def test_it_is_found_with_no_box_and_nothing_else_is(untrained, renderer):
    assert untrained.can_detect
    right = 0
    for seed, placed in enumerate(placings(4)):
        poses = untrained.estimate(scene(renderer, [placed], seed).image_bgr, camera=CAMERA)
        assert len(poses) <= 1
        right += any(is_right(pose, renderer, *placed) for pose in poses)
    assert right >= 3
    assert untrained.estimate(next(random_shots(1)).image, camera=CAMERA) == []


@pytest.mark.parametrize("shape", [(480, 640), (16, 16), (16, 3000)])
def test_a_blank_frame_of_any_shape_holds_nothing(untrained, shape):
    assert untrained.estimate(np.zeros((*shape, 3), np.uint8)) == []


def test_depth_tells_the_object_from_a_larger_copy(untrained, renderer):
    shot = scene(renderer, [(TURN, (0, 0, 0.5))])
    depth_m = np.where(shot.depth_m > 0, shot.depth_m, np.float32(0.7))
    (pose,) = untrained.estimate(shot.image_bgr, camera=CAMERA, depth_m=depth_m)
    assert pose.used_depth and is_right(pose, renderer, TURN, (0, 0, 0.5))
    for pose in untrained.estimate(shot.image_bgr, camera=CAMERA, depth_m=3 * depth_m):
        assert boxes.iou(pose.box_xyxy[None], shot.boxes_xyxy) < 0.5


def test_a_twin_is_found_in_the_background_while_the_first_is_tracked(untrained, renderer, monkeypatch):
    first, second = (TURN, (-0.1, 0, 0.55)), (TURN.T, (0.12, 0.03, 0.6))
    tracker, steps, step = Tracker(untrained, detect_every=2, live=True), [0], Refiner.step

    def counted(refiner, observation, starts):
        steps[-1] += len(starts) * (threading.current_thread() is threading.main_thread())
        return step(refiner, observation, starts)

    monkeypatch.setattr(Refiner, "step", counted)
    tracks, frame = tracker.update(scene(renderer, [first]).image_bgr, CAMERA, 0), scene(renderer, [first, second])
    while len(tracks) < 2 and len(steps) < 60:
        steps.append(0)
        tracks = tracker.update(frame.image_bgr, CAMERA, len(steps) / 30, timing="collect")
        assert (tracks[0].id, tracks[0].state) == (1, "tracked")
    assert is_right(tracks[1].pose, renderer, *second)
    assert max(steps[1:]) < steps[0] / 3


def test_the_same_frame_gives_the_same_poses(model, untrained, renderer):
    frame = scene(renderer, [(TURN, (0, 0, 0.5))]).image_bgr
    with PoseEstimator(replace(model, objects=(replace(model.objects[0]),)), backend="cpu") as fresh:
        (ours,), (theirs,) = (each.estimate(frame, camera=CAMERA) for each in (untrained, fresh))
    assert np.array_equal(ours.matrix, theirs.matrix)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["bracket.stl", "--units", "mm", "-o", "other.pose"], "--force"),
        (["a=bracket.stl", "b=bracket.stl"], "-o parts.pose"),
        (["bracket.stl", "other.pose"], "pose-codebook"),
        (["bracket.stl"], "--units mm"),
        (["bracket.stl", "--units", "mm", "--bgr"], "your own"),
        (["missing.stl"], "does not exist"),
        (["missing.pt"], "does not exist"),
        ([], "Name meshes"),
    ],
)
def test_a_mistake_is_explained_and_nothing_is_written(bracket, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr(logging.getLogger("posert"), "handlers", [])
    monkeypatch.setattr(logging.getLogger("posert"), "propagate", True)
    shutil.copy(bracket, tmp_path)
    shutil.copy(BUILT_IN, "other.pose")
    result = CliRunner().invoke(export.main, arguments)
    assert result.exit_code == 2 and message in result.output
    assert [path.name for path in tmp_path.glob("*.pose")] == ["other.pose"]
    assert (tmp_path / "other.pose").read_bytes() == BUILT_IN.read_bytes()


def test_a_photographed_object_leaves_flip_averaging_on_for_the_others(tmp_path):
    shots = list(random_shots(3))
    samples = tuple(read_dataset(write_labelled(tmp_path / "photos", shots, "photographed")))
    before = load_model(BUILT_IN)
    after = add_objects(before, [TrainingObject("photographed", Symmetry(), None, samples)])

    def rotation(model, label, looks):
        with PoseEstimator(model, backend="cpu", looks=looks) as estimator:
            return estimator.estimate(shots[0].image, [shots[0].box], [label])[0].rotation

    assert np.allclose(rotation(after, "paper_box", 2), rotation(before, "paper_box", 2))
    assert not np.allclose(rotation(after, "paper_box", 2), rotation(after, "paper_box", 1), atol=1e-4)
    assert np.allclose(rotation(after, "photographed", 2), rotation(after, "photographed", 1), atol=1e-4)
