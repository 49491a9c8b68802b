import itertools
import json
import runpy
import sys
import time
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from examples import pick as example
from posert import Frame
from posert.geometry import rotations
from posert.rig.extrinsics import Extrinsics
from tests.rig.scenes import apart, transform
from tests.world import CAMERA, scene_of

PART = transform([0, 0, 25], [0.5, 0.05, 0.02])
BASE_FROM_CAMERA = PART @ transform([-135, 20, 10]) @ transform([0, 0, 0], [0.02, 0.01, -0.45])


class Cell(example.Arm):
    """An arm, a fixed camera, and a clock that only they move."""

    def __init__(self, estimator):
        self.estimator, self.now_s, self.moves = estimator, 100.0, []
        seen = np.linalg.inv(BASE_FROM_CAMERA) @ PART
        self.shot = scene_of(rotations.from_matrix(seen[:3, :3]), seen[:3, 3])

    def move_to(self, base_from_flange):
        self.base_from_flange, self.now_s = base_from_flange, self.now_s + 1
        self.moves.append(base_from_flange)

    def frames(self, count=5, waited_s=0.0, light=1):
        """Each arrives, and then waits before it is taken."""
        for index in range(count):
            arrived_at, self.now_s = self.now_s + 0.03, self.now_s + 0.03 + waited_s
            yield Frame(index, "", self.shot.image * light, arrived_at, arrived_at, self.shot.depth_m * light, CAMERA)

    def until_it_moves(self, then):
        frames = self.frames()
        while not self.moves:
            yield next(frames)
        yield from then

    def pick(self, frames):
        return example.pick(frames, self.estimator, Extrinsics("fixed", BASE_FROM_CAMERA), self, None)


@pytest.fixture
def cell(estimator, monkeypatch):
    cell = Cell(estimator)
    monkeypatch.setattr(example, "time", SimpleNamespace(monotonic=lambda: cell.now_s))
    return cell


def test_the_arm_goes_above_the_part_and_then_to_its_grasp(cell):
    assert cell.pick(cell.frames(10))
    above, grasp, lifted = cell.moves
    off_mm, off_deg = apart(grasp, PART @ example.OBJECT_FROM_GRASP)
    assert off_mm < 10
    assert off_deg < 3
    assert [above[2, 3], lifted[2, 3]] == pytest.approx([grasp[2, 3] + 0.1] * 2, abs=0.01)


def test_old_frames_move_nothing(cell):
    assert not cell.pick(cell.frames(waited_s=0.3))
    assert not cell.moves


@pytest.mark.parametrize("fault", ["stalls", "leaves a frame from the move", "goes black"])
def test_the_arm_stays_above_the_part_when_the_stream(cell, fault):
    def after():
        if fault == "leaves a frame from the move":
            yield next(cell.frames())._replace(arrived_at=cell.now_s - 0.1)
        yield from cell.frames(light=0) if fault == "goes black" else cell.frames(1, waited_s=8)

    assert not cell.pick(cell.until_it_moves(after()))
    assert len(cell.moves) == 1


@pytest.mark.parametrize(
    ("limit", "value"),
    [
        ("MIN_SCORE", 1.01),
        ("MAX_DEVIATION_M", 1e-6),
        ("MAX_DEVIATION_DEG", 1e-4),
        ("WORKSPACE", example.Workspace((0, 0, 0), (0.3, 1, 1))),
    ],
)
def test_each_limit_alone_holds_the_arm(cell, monkeypatch, limit, value):
    monkeypatch.setattr(example, limit, value)
    assert not cell.pick(cell.frames(3))
    assert not cell.moves


def test_the_program_takes_depth_and_intrinsics_from_its_source(estimator, tmp_path, monkeypatch, capsys):
    shot = Cell(estimator).shot
    for folder, image in (("rgb", shot.image), ("depth", np.rint(shot.depth_m * 1000).astype(np.uint16))):
        (tmp_path / folder).mkdir()
        for index in range(6):
            cv2.imwrite(str(tmp_path / folder / f"{index:06d}.png"), image)
    entry = {"cam_K": CAMERA.matrix.ravel().tolist(), "depth_scale": 1}
    (tmp_path / "scene_camera.json").write_text(json.dumps(dict.fromkeys(range(6), entry)))
    (tmp_path / "cell.yaml").write_text(Extrinsics("fixed", BASE_FROM_CAMERA).to_yaml())
    monkeypatch.setattr(sys, "argv", ["pick.py", str(tmp_path), str(tmp_path / "cell.yaml")])
    monkeypatch.setattr(time, "monotonic", lambda: 1.0)  # so that a busy machine makes no frame old
    runpy.run_path(example.__file__, run_name="__main__")
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["move", "move", "close", "move"]


def test_a_wrist_camera_is_placed_by_the_arm_and_waits_out_its_own_delay(cell):
    mount = Extrinsics("wrist", np.linalg.inv(cell.base_from_flange) @ BASE_FROM_CAMERA)
    frames = itertools.chain(itertools.takewhile(lambda _: not cell.moves, cell.frames(15)), cell.frames(5))
    assert not example.pick(frames, cell.estimator, mount, cell, None)
    (above,) = cell.moves
    assert apart(above, PART @ example.OBJECT_FROM_GRASP @ example.GRASP_FROM_APPROACH)[0] < 15
