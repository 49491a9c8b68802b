"""What pose-train, pose-export and pose-codebook may replace."""

import logging
import resource
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import pytest
import trimesh
from click.testing import CliRunner
from msgspec import structs
from PIL import Image

from posert import InputError
from posert.cli import codebook, export, train
from posert.files import replacing
from posert.model.file import load_model, save_model
from posert.model.model import BUILT_IN
from posert.onboarding.object_files import Sources
from tests.world import BOX, ROOT, argv


@pytest.fixture
def model(tmp_path):
    """A small model of three objects, saved as a.pose."""
    small = load_model(ROOT / "tests/data/format1.pose")
    first = small.objects[0]
    objects = tuple(replace(first, spec=structs.replace(first.spec, label=label)) for label in "xyz")
    save_model(replace(small, objects=objects), tmp_path / "a.pose")
    return load_model(tmp_path / "a.pose")


@pytest.fixture
def run(model, tmp_path, monkeypatch):
    """Run a command in this process, beside a.pose, and put back what it sets up."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    logger = logging.getLogger("posert")
    monkeypatch.setattr(logger, "handlers", [])
    monkeypatch.setattr(logger, "propagate", True)

    def invoke(module, *arguments, status=0):
        before = {path: path.read_bytes() for path in tmp_path.iterdir()}
        result = CliRunner().invoke(module.main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        assert not status or before == {path: path.read_bytes() for path in tmp_path.iterdir()}
        return result.output

    return invoke


def test_a_model_of_other_objects_is_replaced_only_by_force(run, tmp_path):
    first, second = "x", "y"
    for _ in range(2):
        run(codebook, "remove", "a.pose", first, "-o", "b.pose")
    assert "--force" in run(codebook, "remove", "a.pose", second, "-o", "b.pose", status=2)
    assert "--force" in run(codebook, "add", "a.pose", "--mesh", f"new={BOX}", "-o", "b.pose", status=2)
    assert "--force" in run(export, "a.pose", "-o", "b.pose", status=2)
    run(export, "a.pose", "-o", "b.pose", "--force")
    assert first in load_model(tmp_path / "b.pose").labels
    assert "overwrite the input" in run(export, "a.pose", "-o", "a.pose", "--force", status=2)


def test_another_object_under_the_same_label_is_another_job(run, model, tmp_path):
    shape = model.objects[0].shape
    larger = replace(model.objects[0], shape=replace(shape, hull_m=shape.hull_m * 1.5))
    save_model(replace(model, objects=(larger, *model.objects[1:])), tmp_path / "b.pose")
    assert "--force" in run(export, "a.pose", "-o", "b.pose", status=2)


def test_training_keeps_other_checkpoints_and_pictures(run, trained, tmp_path):
    shutil.copy(trained, "box.pt")
    assert "--force" in run(train, "descriptor", "--mesh", f"other={BOX}", "-o", "box.pt", status=2)
    Image.new("RGB", (640, 480)).save("box.preview.png")
    assert "box.preview.png exists" in run(train, "descriptor", "--mesh", BOX, "-o", "box.pt", status=2)
    assert train._is_preview(trained.with_suffix(".preview.png"), trained)


def test_edits_at_once_all_take_effect_without_a_cache(model, tmp_path, monkeypatch):
    path, labels = tmp_path / "a.pose", model.labels
    monkeypatch.setenv("POSERT_CACHE", str(path / "no folder"))
    edits = [subprocess.Popen(argv("codebook", "remove", path, label)) for label in labels[:2]]
    assert [edit.wait() for edit in edits] == [0, 0]
    assert load_model(path).labels == labels[2:]
    assert list(tmp_path.iterdir()) == [path]


def test_the_list_is_of_the_built_in_model_by_default(run):
    assert run(codebook, "list") == run(codebook, "list", BUILT_IN)


def test_adding_a_mesh_names_the_mesh_extra(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "trimesh", None)
    monkeypatch.delitem(sys.modules, "posert.render.mesh_files")
    assert '".[mesh]"' in run(codebook, "add", "a.pose", "--mesh", f"new={BOX}", status=2)


def test_a_full_disk_under_torch_is_a_clear_error(tmp_path):
    import torch

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(InputError, match=r"Cannot write .*too large"), replacing(tmp_path / "a.pt") as file:
            torch.save([torch.zeros(100_000), torch.ones(100_000)], file)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


def test_a_run_resumes_on_the_same_contents_wherever_they_lie(tmp_path):
    import torch

    from posert.train.descriptor.recipe import DescriptorRecipe
    from posert.train.loop import Budget, Run, Stage

    def start(name, length_m=0.08, shade=0, force=False):
        (folder := tmp_path / name).mkdir(exist_ok=True)
        trimesh.creation.box([length_m, 0.06, 0.04]).export(folder / "part.stl")
        Image.new("L", (8, 8), shade).save(folder / "wall.bmp")
        recipe = DescriptorRecipe(Sources([str(folder / "part.stl")], symmetries=["none"]), folder)
        network, steps = torch.nn.Linear(1, 1), []
        stage = Stage("pose", network, lambda step, _: steps.append(step) or torch.ones(1), [], str)
        Run(tmp_path / "a.pt", Budget(steps=2, device="cpu", force=force), recipe).fit(stage, 1, 0)
        return steps

    assert start("here") == [0, 1]
    assert start("moved") == []
    for change in ({"length_m": 0.09}, {"shade": 1}):
        with pytest.raises(InputError, match="--force"):
            start("here", **change)
    assert start("here", 0.09, force=True) == [0, 1]


def test_a_colour_paints_only_meshes_that_have_none(tmp_path):
    trimesh.creation.box([0.08, 0.06, 0.04]).export(tmp_path / "part.stl")
    meshes = [f"a={tmp_path}/part.stl", f"b={tmp_path}/part.stl", str(BOX)]
    a, b, box = Sources(meshes, symmetries=["none"], colours=["Silver", "b=#ff8000"]).read()
    assert a.mesh.colours_bgr * 255 == pytest.approx(192)
    assert b.mesh.colours_bgr[5, 1] * 255 == pytest.approx([0, 128, 255])
    assert box.mesh.textures_bgr
    for colour, cause in (("paper_box=red", "--shape-only"), ("c=red", "names c"), ("shiny", "CSS name")):
        with pytest.raises(InputError, match=cause):
            Sources(meshes, colours=[colour]).read()
