import json
import shutil
import signal
import subprocess

import cv2
import numpy as np
import pytest

from posert import PoseEstimator, open_source
from posert.geometry.rotations import angle_deg
from posert.model.file import load_model
from posert.model.model import BUILT_IN
from tests.world import BOX, CAMERA, argv, blocking, command, random_shots, write_labelled

PLAIN = blocking("torch", "scipy", "trimesh", "embreex")


def records(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_the_demo_tracks_its_three_objects_with_the_plain_install(tmp_path):
    result = command("run", "--demo", "--json", "--save", tmp_path / "demo.mp4", prelude=PLAIN, cwd=tmp_path)
    frames = records(result)
    assert [frame["frame"] for frame in frames] == list(range(120))
    assert all(len(frame["poses"]) == 3 for frame in frames)
    assert len({(pose["id"], pose["label"]) for frame in frames for pose in frame["poses"]}) == 3
    assert len(list(open_source(tmp_path / "demo.mp4"))) == 120
    assert "120 frames, 0 dropped" in result.stderr


def test_boxes_come_from_a_csv_and_a_bad_frame_is_skipped(tmp_path):
    shots = list(random_shots(3))
    labels = write_labelled(tmp_path / "in", shots)
    shutil.copy(tmp_path / "in/0.jpg", tmp_path / "in/10.jpg")
    (tmp_path / "in/1.jpg").write_text("no picture")
    result = command("run", "--source", "in", "--boxes", labels, "--json", "--save", "out", status=1, cwd=tmp_path)
    first, third, unlisted = records(result)
    assert (first["source"], third["frame"], unlisted["poses"]) == ("in/0.jpg", 2, [])
    assert third["poses"][0]["box_xyxy"] == shots[2].box.tolist()
    assert np.allclose(third["poses"][0]["translation_m"], shots[2].translation_m, atol=0.02)
    assert "1.jpg" in result.stderr
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["0.jpg", "10.jpg", "2.jpg"]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, "closed pipe"])
def test_a_run_ends_cleanly_with_a_playable_video(tmp_path, ending):
    arguments = argv("run", "--demo", "--show", "--port", 0, "--save", tmp_path / "a.mp4")
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        for _ in range(12):
            run.stdout.readline()
        run.stdout.close() if ending == "closed pipe" else run.send_signal(ending)
        messages = run.stderr.read()
    assert run.returncode == 0
    assert "p99" in messages and "Traceback" not in messages and "http://127.0.0.1:" in messages
    assert 3 <= len(list(open_source(tmp_path / "a.mp4"))) < 120


def test_an_object_is_added_without_training_or_torch(tmp_path):
    model = shutil.copy(BUILT_IN, tmp_path / "a.pose")
    command("codebook", "remove", model, "paper_box", prelude=PLAIN)
    assert PoseEstimator(model).estimate(next(random_shots(1)).image) == []
    command("codebook", "add", model, "--mesh", f"again={BOX}", prelude=blocking("torch"))
    assert "again" in command("codebook", "list", model).stdout
    assert load_model(model).graphs == load_model(BUILT_IN).graphs
    with PoseEstimator(model) as estimator:
        found = [(estimator.estimate(s.image, [s.box], camera=CAMERA)[0], s) for s in random_shots(15)]
    assert [pose.label for pose, _ in found].count("again") >= 14
    assert np.median([angle_deg(pose.quaternion_xyzw, shot.quaternion) for pose, shot in found]) < 6


def test_an_export_does_not_silently_drop_other_objects(trained, tmp_path):
    shutil.copy(BUILT_IN, tmp_path / "a.pose")
    assert "--force" in command("export", shutil.copy(trained, tmp_path / "a.pt"), status=2).stderr
    assert (tmp_path / "a.pose").read_bytes() == BUILT_IN.read_bytes()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run"], "--camera N"),
        (["run", "--source", "missing.mp4"], "does not exist"),
        (["run", "--source", "notes.pt"], "not an image or a video"),
        (["run", "notes.pt", "--demo"], "not a .pose file"),
        (["run", "--source", "a.png", "--save", "a.png"], "overwrite the input"),
        (["run", "--source", "a.png", "--save", "."], "overwrite the input"),
        (["run", "--demo", "--intrinsics", "notes.pt"], "no camera_matrix"),
        (["train", "descriptor", "--mesh", BOX, "-o", "notes.pt"], "--force"),
        (["train", "descriptor", "--mesh", BOX, "-o", "a.pt"], 'pip install ".[train]"'),
        (["codebook", "remove", BUILT_IN, "cup"], "has no cup"),
        (["eval", BUILT_IN, "--data", "notes.pt"], "image and label"),
        (["ros"], "ROS 2"),
    ],
)
def test_bad_input_exits_2_with_its_cause_and_changes_nothing(tmp_path, arguments, cause):
    (tmp_path / "notes.pt").write_text("mine")
    cv2.imwrite(str(tmp_path / "a.png"), np.zeros((9, 9), np.uint8))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = command(*arguments, status=2, prelude=PLAIN + "\n" + blocking("rclpy"), cwd=tmp_path)
    assert cause in result.stderr
    assert (result.stdout, {path: path.read_bytes() for path in tmp_path.iterdir()}) == ("", before)


@pytest.mark.parametrize("name", ["bench", "codebook", "doctor", "eval", "export", "ros", "run", "train"])
def test_help_has_an_example_and_loads_nothing_heavy(name):
    assert f"pose-{name}" in command(name, "--help", prelude=blocking("numpy")).stdout.split("Example")[1]


def test_the_doctor_runs_the_built_in_model():
    assert "built-in model on cpu int8: 3 objects" in command("doctor", prelude=PLAIN).stdout


def test_the_doctor_spots_packages_that_overwrite_each_other(tmp_path):
    (info := tmp_path / "onnxruntime_gpu-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: onnxruntime-gpu\nVersion: 1.0\n")
    assert "pip uninstall onnxruntime onnxruntime-gpu" in command("doctor", status=1, cwd=tmp_path).stdout


def test_bench_times_each_stage():
    results = records(command("bench", "--backend", "cpu", "--seconds", 0, "--json", prelude=PLAIN))
    assert [result["precision"] for result in results] == ["int8", "fp32"]
    assert {"crop", "pose network", "search", "frame with tracking"} <= results[0]["stages"].keys()
