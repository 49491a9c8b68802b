"""What a release stored keeps working."""

import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from posert import ModelError, PoseEstimator
from posert.model.file import load_model, pack, save_model
from posert.model.migration import shape_from_surface
from posert.runtime.results import as_pose
from tests.model.test_model_file import TINY, write
from tests.world import BOX, CAMERA, box_renderer, command, error_of, random_shots, start_near


def test_a_format_1_model_opens_whole_and_gives_its_old_answer_before_refinement():
    expected = json.loads(TINY.with_suffix(".json").read_text())
    frame = (np.indices((120, 160, 3)).prod(0) % 251).astype(np.uint8)
    with PoseEstimator(TINY, "cpu", "fp32") as estimator, estimator.pipeline() as pipeline:
        observation = estimator.observe(frame, CAMERA, None)
        (estimate,) = replace(pipeline, refine=None).in_boxes(
            observation, np.array([[30.0, 20, 110, 90]]), np.array([0])
        )
        assert estimator.can_detect and estimator.can_refine
    for name in ("rotation", "translation_m", "score"):
        assert np.allclose(getattr(as_pose(estimate, observation), name), expected[name], atol=2e-3)


def test_saving_it_keeps_every_graph_and_codebook(tmp_path):
    save_model(load_model(TINY), tmp_path / "a.pose")
    with zipfile.ZipFile(TINY) as old, zipfile.ZipFile(tmp_path / "a.pose") as new:
        kept = set(old.namelist()) - {"manifest.json", "objects/0/surface.npy"}
        assert all(old.read(name) == new.read(name) for name in kept)
    assert pack(load_model(tmp_path / "a.pose")) == pack(load_model(TINY))


def test_its_surface_points_are_shape_enough_to_refine_with(estimator):
    mesh, rng = box_renderer().mesh, np.random.default_rng(0)
    points, normals, _ = mesh.sample(1500, rng)
    normals *= np.sign(((points - mesh.centre_m) * normals).sum(1, keepdims=True))
    shape = shape_from_surface(mesh.hull_m, np.hstack([points, normals]).astype(np.float32))
    migrated = PoseEstimator(
        replace(estimator.model, objects=(replace(estimator.model.objects[0], shape=shape),)), "cpu"
    )
    errors = [error_of(migrated.refine(s.image, [start_near(s, rng)], CAMERA)[0], s) for s in random_shots(12)]
    assert (np.median(errors, 0) < [4, 0.015]).all()


def test_one_command_gives_it_its_mesh_and_refuses_another(tmp_path):
    (path := tmp_path / "a.pose").write_bytes(TINY.read_bytes())
    assert "--units" in command("codebook", "mesh", path, "--mesh", BOX, "--units", "in", status=2).stderr
    assert "has no cup" in command("codebook", "mesh", path, "--mesh", f"cup={BOX}", status=2).stderr
    assert path.read_bytes() == TINY.read_bytes()
    command("codebook", "mesh", path, "--mesh", BOX)
    before, after = load_model(TINY), load_model(path)
    assert before.objects[0].shape.colours_bgr is None and after.objects[0].shape.colours_bgr.std() > 20
    assert before.graphs == after.graphs


def numbers_in(value, path=()):
    if isinstance(value, dict | list):
        pairs = value.items() if isinstance(value, dict) else enumerate(value)
        return [found for key, child in pairs for found in numbers_in(child, (*path, key))]
    return [] if isinstance(value, str) else [path]


@pytest.fixture(scope="module")
def files():
    return pack(load_model(TINY))


@settings(max_examples=60)
@given(st.data(), st.sampled_from([-1, 0, 9999, 10**9, 2**63, 1e308, -1e308, 1e-308, None, "a", []]))
def test_any_number_in_the_manifest_works_or_is_refused(files, tmp_path_factory, shot, data, value):
    manifest = part = json.loads(files["manifest.json"])
    *parents, key = data.draw(st.sampled_from(numbers_in(manifest)))
    for parent in parents:
        part = part[parent]
    part[key] = value
    path = write(tmp_path_factory.getbasetemp() / "fuzzed.pose", files | {"manifest.json": json.dumps(manifest)})
    try:
        model = load_model(path)
    except ModelError as error:
        assert path.name in str(error)
        return
    with PoseEstimator(model, "cpu", "fp32", threads=1, refine=False) as estimator:
        (pose,) = estimator.estimate(shot.image, [shot.box], camera=CAMERA)
        assert np.isfinite(pose.matrix).all() and 0 <= pose.score <= 1
        assert all(np.isfinite(each.rotation).all() for each in estimator.estimate(shot.image))
