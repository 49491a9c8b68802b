import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from posert import Camera, InputError
from posert.ros.messages import to_bgr, to_camera, to_depth_m, topic_names
from tests.world import ROOT

BGR = np.full((4, 6, 3), (200, 100, 30), np.uint8)
ROS_PYTHON = Path(os.environ.get("POSERT_ROS_PYTHON", "missing"))


def message(pixels, encoding):
    rows = np.pad(pixels.reshape(len(pixels), -1).view(np.uint8), ((0, 0), (0, 8)))
    shape = {"height": pixels.shape[0], "width": pixels.shape[1], "step": rows.shape[1]}
    return SimpleNamespace(**shape, encoding=encoding, is_bigendian=pixels.dtype.byteorder == ">", data=rows.tobytes())


@pytest.mark.parametrize(
    ("encoding", "pixels"),
    [
        ("bgr8", BGR),
        ("rgb8", BGR[..., ::-1].copy()),
        ("bgr16", BGR.astype(np.uint16) * 16),
        ("bgr16", (BGR.astype(np.uint16) * 257).astype(">u2")),
        ("rgba8", cv2.cvtColor(BGR, cv2.COLOR_BGR2RGBA)),
        ("bayer_rggb8", np.tile(np.array([[30, 100], [100, 200]], np.uint8), (2, 3))),
        ("yuv422_yuy2", np.tile(np.array([[94, 182], [94, 90]], np.uint8), (4, 3, 1))),
    ],
)
def test_padded_rows_in_the_usual_encodings(encoding, pixels):
    assert np.abs(to_bgr(message(pixels, encoding)) - BGR.astype(int)).max() <= 3


@pytest.mark.parametrize(
    ("encoding", "dtype", "value"), [("16UC1", "<u2", 750), ("16UC1", ">u2", 750), ("32FC1", "<f4", 0.75)]
)
def test_depth_comes_in_metres(encoding, dtype, value):
    assert np.allclose(to_depth_m(message(np.full((4, 6), value, dtype), encoding)), 0.75)


def test_an_unknown_encoding_is_named():
    with pytest.raises(InputError, match="'nv24'"):
        to_bgr(message(BGR, "nv24"))


def test_raw_and_rectified_images_use_their_own_matrices():
    lens = {"k": [5, 0, 3, 0, 6, 2, 0, 0, 1], "d": [0.1, 0, 0, 0, 0], "p": [7, 0, 4, 0, 0, 8, 1, 0, 0, 0, 1, 0]}
    roi = SimpleNamespace(x_offset=0, y_offset=0, width=0, height=0)
    info = SimpleNamespace(**lens, width=6, height=4, distortion_model="", roi=roi, binning_x=0, binning_y=0)
    assert to_camera(info, rectified=False) == Camera(5, 6, 3, 2, (0.1, 0, 0, 0, 0), 6, 4)
    assert to_camera(info, rectified=True) == Camera(7, 8, 4, 1, (), 6, 4)
    roi.x_offset, roi.width, roi.height, info.binning_x = 2, 4, 4, 2
    assert to_camera(info, rectified=True) == Camera(3.5, 8, 0.75, 1, (), 2, 4)
    info.distortion_model = "double_sphere"
    with pytest.raises(InputError, match="double_sphere"):
        to_camera(info, rectified=False)


def test_every_label_gets_a_topic_of_its_own():
    names = topic_names(["M6 nut", "003_box", "螺丝", "a-b", "a b", "object_1"])
    assert list(names.values()) == ["M6_nut", *(f"object_{index}" for index in range(1, 6))]


@pytest.mark.skipif(not ROS_PYTHON.exists(), reason="`make test-ros` sets up rclpy")
def test_the_node_answers_real_messages():
    # DDS discovery multicasts, so everything runs in a network namespace that has only loopback.
    isolated = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    client = subprocess.run([*isolated, ROS_PYTHON, ROOT / "tests/ros_client.py"], stderr=sys.stderr, timeout=120)
    assert client.returncode == 0
