import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from msgspec import structs

from posert.data.sample import Sample
from posert.geometry import rotations
from posert.geometry.symmetry import Symmetry
from posert.onboarding.editing import remove_objects
from posert.onboarding.object_files import Sources
from posert.onboarding.training_object import TrainingObject
from posert.render.generated.objects import random_object
from posert.render.raycast import Renderer
from posert.render.scene import draw_scene
from posert.train.synth.frames import Frames
from posert.train.verdict.frames import rendered_frames
from posert.train.verdict.trial import Record, Trial
from posert.train.verdict.wording import verdict
from tests.world import BOX, box_renderer, random_shots, write_labelled

TURNS = rotations.normalise(np.random.default_rng(0).normal(size=(2, 20, 4)))
HALF_RIGHT = {"found": [True] * 40, "right": [True, False] * 20, "searched_frames": 20}


@pytest.fixture(scope="module")
def box():
    return TrainingObject("paper_box", Symmetry(), box_renderer().mesh)


@pytest.fixture(scope="module")
def model(estimator):
    return remove_objects(estimator.model, [label for label in estimator.labels if label != "paper_box"])


def said(record, had_backgrounds=False):
    return verdict([record], 10, had_backgrounds=had_backgrounds)


def test_rendered_frames_show_objects_where_the_ray_caster_puts_their_poses(box):
    (frame,) = rendered_frames([box], [], 2, upright=False, rgbd=True)
    placed = [(Renderer(box.mesh), rotations.to_matrix(t.quaternion_xyzw), t.translation_m) for t in frame.truths]
    reference = draw_scene(placed, frame.camera, frame.image_bgr).depth_m
    shown = frame.depth_m > 0
    assert (reference[shown] > 0).mean() > 0.98 and shown.sum() > 0.6 * (reference > 0).sum()
    assert np.median(np.abs(frame.depth_m - reference)[shown]) < 0.003


def test_a_model_of_another_object_is_not_good_enough(model):
    other = TrainingObject("paper_box", Symmetry(), random_object(np.random.default_rng(0), None))
    text = said(*Trial([other], [], 12).run(model))
    assert "not good enough for paper_box" in text and "--minutes 30" in text and "Renders flatter" in text


def test_without_a_detector_the_boxes_are_given(model, box):
    objects = tuple(replace(obj, spec=structs.replace(obj.spec, detector_class=None)) for obj in model.objects)
    model = replace(model, objects=objects, settings=structs.replace(model.settings, detector_wh=None))
    (record,) = Trial([box], [], 12).run(model)
    assert not record.found and sum(record.right) >= 9
    assert "box given" in said(record)


def test_only_held_out_photographs_are_judged_and_a_few_give_no_verdict(model, tmp_path):
    objects = Sources(data=[write_labelled(tmp_path, random_shots(26))]).read()
    (record,) = Trial(objects, [], 12).run(model)
    assert record.found == record.right == [True, True] and record.false_finds == 0
    assert "unknown for paper_box" in said(record)


def test_no_network_trains_on_a_frame_that_is_held_out(tmp_path, monkeypatch):
    labels = write_labelled(tmp_path, random_shots(12))
    rows = labels.read_text().splitlines()
    labels.write_text("\n".join(rows + [row.replace("paper_box", "twin") for row in rows[3:]]))
    objects = Sources([str(BOX)], [labels]).read()
    assert [[sample.image.name for sample in each.held_out_photographs()] for each in objects] == [["8.jpg"]] * 2
    frames = Frames(objects, {"paper_box": 0, "twin": 1}, 64, torch.device("cpu"))
    frames._images[:], frames._images[8] = 0, 255
    torch.manual_seed(0)
    assert frames(200, 32).images.mean((1, 2, 3)).max() < 60
    assert frames(20, 32, held_out=True).images.mean((1, 2, 3)).median() > 100


@pytest.mark.parametrize(("spec", "turn_deg"), [("z2", [0, 0, 180]), ("x4", [90, 0, 0]), ("y", [0, 100, 0])])
def test_wrong_poses_that_are_one_turn_away_name_the_symmetry(box, spec, turn_deg):
    turned = rotations.multiply(
        TURNS[0], rotations.from_rotvec(np.radians(turn_deg) * np.arange(1, 21)[:, None] ** (spec == "y"))
    )
    assert f"--symmetry paper_box={spec}." in said(
        Record(box, True, **HALF_RIGHT, wrong_xyzw=[*zip(turned, TURNS[0], strict=True)])
    )


def test_the_advice_follows_the_cause(box):
    def options(record, **given):
        return set(re.findall(r"--\w+", said(record, **given))) - {"--show"}

    wrong = Record(box, True, **HALF_RIGHT, wrong_xyzw=[*zip(*TURNS, strict=True)])
    assert options(wrong) == {"--minutes"}
    plain = replace(box, mesh=replace(box.mesh, colours_bgr=None))
    assert options(replace(wrong, obj=plain)) == {"--colour", "--minutes"}
    good = Record(plain, True, [True] * 40, [True] * 40, searched_frames=20)
    assert not options(good) and "Verdict: good enough" in said(good)
    fooled = replace(good, obj=box, false_finds=9)
    assert options(fooled) == {"--backgrounds", "--minutes"}
    assert options(fooled, had_backgrounds=True) == {"--minutes"}
    for views, cure in ((TURNS[0], "Add photographs"), (np.tile(TURNS[1], (2, 1)), "--minutes")):
        samples = tuple(Sample(Path("a.jpg"), "a", quaternion_xyzw=view) for view in views)
        assert cure in said(replace(wrong, obj=TrainingObject("a", Symmetry(), None, samples), is_rendered=False))
