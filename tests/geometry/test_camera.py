import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from posert import Camera, InputError

WIDE = Camera(400, 402, 320, 240, (-0.28, 0.07, 0.001, -0.0005, 0), 640, 480)
FISH = Camera(300, 300, 320, 240, (0.02, -0.01, 0.003, 0), fisheye=True)
ROS = """image_width: 640
image_height: 480
camera_matrix: {rows: 3, cols: 3, data: [4e2, 0, 320, 0, 402, 240, 0, 0, 1]}
distortion_model: plumb_bob
distortion_coefficients: {rows: 1, cols: 5, data: [-0.28, 0.07, 0.001, -5e-4, 0]}
"""


@pytest.mark.parametrize("camera", [Camera(500, 510, 320, 240), WIDE, FISH])
@given(x=st.floats(-0.7, 0.7), y=st.floats(-0.5, 0.5), z=st.floats(0.1, 5))
def test_projection_matches_opencv_and_inverts(camera, x, y, z):
    point, lens = np.array([[x * z, y * z, z]]), cv2.fisheye if camera.fisheye else cv2
    pixel = lens.projectPoints(point[None], np.zeros(3), np.zeros(3), camera.matrix, np.array(camera.distortion))[0]
    assert np.allclose(camera.project(point), pixel[0])
    assert np.allclose(camera.unproject(pixel[0]), [x, y], atol=1e-5)


@pytest.mark.parametrize(
    "text", [ROS, "\ufeff" + ROS.replace("\n", "\r\n"), ROS + "---\n", ROS.replace(": ", ":\xa0").replace(", ", ",\t")]
)
def test_ros_yaml(tmp_path, text):
    (tmp_path / "c.yaml").write_bytes(text.encode())
    assert Camera.load(tmp_path / "c.yaml") == WIDE


def test_yaml_as_opencv_writes_it(tmp_path):
    storage = cv2.FileStorage(str(tmp_path / "c.yml"), cv2.FILE_STORAGE_WRITE)
    fields = {"camera_matrix": WIDE.matrix, "distortion_coefficients": np.array([WIDE.distortion]).T}
    for name, value in (fields | {"image_width": 640, "image_height": 480}).items():
        storage.write(name, value)
    storage.release()
    assert Camera.load(tmp_path / "c.yml") == WIDE


def test_bop_json(tmp_path):
    path, one = tmp_path / "c.json", {"cam_K": [5, 0, 3, 0, 6, 2, 0, 0, 1]}
    for document in ({"fx": 5, "fy": 6, "cx": 3, "cy": 2}, {"1": one, "2": one}):
        path.write_text(json.dumps(document))
        assert Camera.load(path) == Camera(5, 6, 3, 2)
    path.write_text(json.dumps({"1": one, "2": {"cam_K": [7, 0, 3, 0, 6, 2, 0, 0, 1]}}))
    with pytest.raises(InputError, match="different intrinsics"):
        Camera.load(path)


@given(cut=st.integers(0, len(ROS)), junk=st.text(max_size=6))
def test_a_damaged_calibration_never_crashes(tmp_path_factory, cut, junk):
    path = tmp_path_factory.getbasetemp() / "damaged.yaml"
    path.write_bytes((ROS[:cut] + junk + ROS[cut + 3 :]).encode())
    try:
        assert Camera.load(path).fx > 0
    except InputError as error:
        assert path.name in str(error)


def test_other_frame_sizes_are_rescaled_or_refused():
    point = np.array([0.2, 0.1, 1])
    assert np.allclose(WIDE.for_frame(1280, 960).project(point) + 0.5, (WIDE.project(point) + 0.5) * 2)
    with pytest.raises(InputError, match="calibrated at 640 x 480"):
        WIDE.for_frame(1280, 720)


@pytest.mark.parametrize("values", [(0, 1, 0, 0), (1, 1, np.nan, 0), ("a", 1, 0, 0), (1, 1, 0, 0, (0.1,))])
def test_impossible_intrinsics_are_refused(values):
    with pytest.raises(InputError):
        Camera(*values)


@pytest.mark.parametrize("lens", [Camera(500, 510, 320, 240), WIDE, FISH])
def test_skew_shears_every_projection(lens):
    camera, points = replace(lens, skew=12), np.array([[0.3, -0.4, 1], [-0.2, 0.35, 1]])
    bent = (lens.project(points) - [lens.cx, lens.cy]) / [lens.fx, lens.fy]
    pixels = bent @ camera.matrix[:2, :2].T + camera.matrix[:2, 2]
    assert np.allclose(camera.project(points), pixels)
    assert np.allclose(camera.unproject(pixels), points[:, :2], atol=1e-5)
    x, y = camera.source_pixels(np.array([[0.01, 0, 0.3], [0, 0.01, -0.4], [0, 0, 1]]), 4)
    assert np.allclose([x[0, 0], y[0, 0]], pixels[0], atol=1e-3)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("size", [(640, 480), (None, None)])
def test_intrinsics_turn_with_a_photograph(orientation, size):
    sensor = Camera(400, 430, 310, 250, (-0.2, 0.05, 0.01, -0.02, 0, 0, 0, 0, 0.01, 0.02, -0.03, 0.01), *size)
    rays = sensor.unproject(np.stack(np.meshgrid(np.arange(640.0), np.arange(480.0)), -1)[[100, 400], [80, 500]])
    marked = Image.new("L", (640, 480))
    marked.putpixel((80, 100), 1)
    marked.putpixel((500, 400), 2)
    marked.getexif()[0x0112] = orientation
    upright = np.array(ImageOps.exif_transpose(marked))
    pixels = np.array([np.argwhere(upright == mark)[0, ::-1] for mark in (1, 2)], float)
    turned = sensor.oriented(orientation, (640, 480)).unproject(pixels)
    assert np.allclose(np.sort(np.abs(turned)), np.sort(np.abs(rays)), atol=1e-5)


def test_a_calibration_of_upright_photographs_is_not_turned_again():
    for portrait in (Camera(400, 400, 240, 320), Camera(400, 400, 240, 320, (), 480, 640)):
        assert portrait.oriented(6, (640, 480)) == portrait
    with pytest.raises(InputError, match="which way up"):
        Camera(400, 400, 280, 280).oriented(6, (640, 480))
