"""What `make test-arm` adds to the runtime's tests. Like them, it runs first on the host and then under emulation."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from posert import PoseEstimator
from posert.geometry.rotations import angle_deg
from tests.arm.scenes import IS_EMULATED, from_host
from tests.world import CAMERA, argv, command, random_shots


def compare(name, poses, most_deg, most_mm):
    """`poses` holds a label, a quaternion and a translation for each."""
    labels, turns, places = map(np.array, zip(*poses, strict=True))
    x86_labels, x86_turns, x86_places = from_host(name, lambda: (labels, turns, places))
    assert labels.tolist() == x86_labels.tolist()
    apart_deg, apart_mm = angle_deg(turns, x86_turns).max(), 1000 * np.linalg.norm(places - x86_places, axis=1).max()
    print(f"{name}: {len(labels)} poses, at most {apart_deg:.3f} deg and {apart_mm:.3f} mm from x86-64's")
    assert apart_deg < most_deg and apart_mm < most_mm


@pytest.mark.parametrize(("precision", "count", "most_deg", "most_mm"), [("int8", 5, 1.5, 5), ("fp32", 1, 0.1, 0.5)])
def test_poses_are_those_of_x86(precision, count, most_deg, most_mm):
    with PoseEstimator(None, "cpu", precision) as estimator:
        poses = [estimator.estimate(shot.image, camera=CAMERA)[0] for shot in random_shots(count)]
    compare(precision, [(pose.label, pose.quaternion_xyzw, pose.translation_m) for pose in poses], most_deg, most_mm)


def test_the_demo_tracks_as_on_x86():
    frames = map(json.loads, command("run", "--demo", "--json", "--frames", 3).stdout.splitlines())
    tracks = sorted(list(frames)[-1]["poses"], key=lambda track: track["label"])
    assert len(tracks) == 3
    compare("demo", [(each["label"], each["quaternion_xyzw"], each["translation_m"]) for each in tracks], 2, 5)


@pytest.mark.skipif(not IS_EMULATED, reason="it needs the emulated board")
def test_cores_that_are_off_abort_onnxruntime_but_not_posert():
    run = {"env": os.environ | {"BOARD": "uncured"}, "capture_output": True, "text": True}
    assert "Assertion" in subprocess.run([sys.executable, "-c", "import onnxruntime"], **run).stderr
    doctor = subprocess.run(argv("doctor"), **run)
    assert doctor.returncode == 1
    assert "only cores 0-3 of 0-7 are online. Choose a power mode" in doctor.stdout
