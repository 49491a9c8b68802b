import itertools
import re
import threading
import time
from contextlib import suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml
from PIL import Image

from posert import Camera, InputError
from posert.rig import views
from posert.rig.boards import Board, View
from posert.rig.lens import calibrate_lens, ros_yaml
from tests.rig.scenes import CHARUCO, CHECKER, VGA, board_poses, photograph
from tests.world import DATA, needs_data


def views_of(camera, count=15, **spread):
    rng = np.random.default_rng(0)
    for index, pose in enumerate(board_poses(count, rng, **spread)):
        pixels = camera.project(CHECKER.points_m @ pose[:3, :3].T + pose[:3, 3])
        yield View(str(index), CHECKER.points_m, pixels + rng.normal(0, 0.15, pixels.shape))


def pictures(board, count=14, **spread):
    rng = np.random.default_rng(3)
    return [photograph(board, pose, VGA, rng) for pose in board_poses(count, rng, **spread)]


@pytest.fixture(scope="module")
def checkers():
    return pictures(CHECKER)


def assert_close(camera, truth, px=2.5):
    assert np.abs(camera.matrix - truth.matrix).max() < px
    assert (camera.width, camera.height, camera.fisheye) == (truth.width, truth.height, truth.fisheye)
    rays = np.array([[0.3, 0.2, 1], [-0.3, 0.2, 1]])
    assert np.abs(camera.project(rays) - truth.project(rays)).max() < px


@needs_data
def test_real_photographs_give_the_published_lens(calibrate):
    folder = DATA / "user-files/opencv-chessboard"
    calibrate("camera", "--source", folder / "*.jpg", "--board", "9x6")
    found, published = Camera.load("camera.yaml"), Camera.load(folder / "left_intrinsics.yml")
    assert abs(found.fx - published.fx) < 5
    assert np.hypot(found.cx - published.cx, found.cy - published.cy) < 3


def test_photographs_in_any_orientation_with_bad_ones_among_them(calibrate, checkers):
    Path("board").mkdir()
    rows, columns = np.indices((480, 640), np.float32)
    bent = cv2.remap(checkers[1], columns + 2 * np.sin(rows / 25), rows, cv2.INTER_LINEAR)
    for index, image in enumerate([*checkers, bent, np.zeros_like(bent)]):
        exif = Image.Exif()
        exif[0x0112] = index % 8 + 1
        Image.fromarray(image).save(f"board/{index}.jpg", quality=95, exif=exif)
    said = calibrate("camera", "--source", "board")
    assert "Dropped 14.jpg" in said
    assert "No board in 15.jpg" in said
    assert_close(Camera.load("camera.yaml"), VGA)
    written = yaml.safe_load(Path("camera.yaml").read_text())
    assert (written["distortion_model"], written["projection_matrix"]["cols"]) == ("plumb_bob", 4)


def test_a_video_of_a_charuco_board_that_leaves_the_image(calibrate):
    writer = cv2.VideoWriter("board.avi", cv2.VideoWriter_fourcc(*"MJPG"), 30, (640, 480))
    for image in pictures(CHARUCO, across=0.4, distance_m=(0.3, 0.4)):
        writer.write(image)
        writer.write(image)
    writer.release()
    used = re.search(r"Used (\d+) of 28", calibrate("camera", "--source", "board.avi", "--charuco"))
    assert 11 <= int(used[1]) <= 14
    assert_close(Camera.load("camera.yaml"), VGA)


def test_a_live_camera_is_read_until_it_has_shown_enough(calibrate, checkers, monkeypatch):
    monkeypatch.setattr(views, "_LIVE_VIEWS", 12)
    monkeypatch.setattr(views, "_LIVE_COVERAGE", 0.3)
    jpegs = [cv2.imencode(".jpg", image)[1].tobytes() for image in checkers]

    class Stream(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=cut\r\n\r\n")
            with suppress(OSError):
                for jpeg in itertools.cycle(jpegs):
                    head = b"--cut\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)
                    self.wfile.write(head + jpeg + b"\r\n")
                    time.sleep(0.03)

    with HTTPServer(("127.0.0.1", 0), Stream) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        said = calibrate("camera", "--source", f"http://127.0.0.1:{server.server_port}/live")
    assert "12 views, covering" in said
    assert "13 views" not in said
    assert_close(Camera.load("camera.yaml"), VGA)


@pytest.mark.parametrize(
    ("lens", "truth"),
    [
        ("equidistant", Camera(330, 331, 322, 238, (0.02, -0.01, 0, 0), 640, 480, True)),
        ("rational_polynomial", replace(VGA, distortion=(0.3, 0.05, 0, 0, 0, 0.6, 0.1, 0))),
    ],
)
def test_wide_lenses_survive_the_file(tmp_path, lens, truth):
    fit = calibrate_lens(list(views_of(truth, 25, across=0.35, distance_m=(0.25, 0.4))), (640, 480), lens)
    (tmp_path / "c.yaml").write_text(ros_yaml(fit.camera, "wide"))
    assert_close(Camera.load(tmp_path / "c.yaml"), truth)


@pytest.mark.parametrize(
    ("spread", "cause"),
    [
        ({"across": 0.02, "distance_m": (0.6, 0.7)}, "too little of the image"),
        ({"tilt_deg": 0}, "too few angles"),
        ({"tilt_deg": 3}, "too few angles"),
        ({"count": 2}, "Only 2"),
    ],
)
def test_views_that_cannot_be_trusted_are_refused(spread, cause):
    with pytest.raises(InputError, match=cause):
        calibrate_lens(list(views_of(VGA, **spread)), (640, 480))


def test_only_the_same_job_replaces_a_calibration(calibrate, checkers):
    for folder in ("left", "right"):
        Path(folder).mkdir()
        for index, image in enumerate(checkers[:8]):
            cv2.imwrite(f"{folder}/{index}.jpg", image)
    for _ in range(2):
        assert "only 8 good views" in calibrate("camera", "--source", "left")
    before = Path("camera.yaml").read_text()
    assert "--force" in calibrate("camera", "--source", "right", status=2)
    assert "--board 9x6" in calibrate("camera", "--source", "left/0.jpg", "--board", "10x7", "--force", status=2)
    assert Path("camera.yaml").read_text() == before
    calibrate("camera", "--source", "right", "--force")
    assert Path("camera.yaml").read_text() != before


@pytest.mark.parametrize(
    ("board", "flags"), [(Board(7, 5, 0.0225), []), (Board(7, 5, 0.0225, "5X5_250"), ["--charuco"])]
)
def test_a_printed_board_has_its_true_size(calibrate, board, flags):
    for name in ("board.png", "board.pdf", "board.pdf"):
        calibrate("board", "--board", "7x5", "--square-mm", 22.5, *flags, "-o", name)
    with Image.open("board.png") as page:
        view, mm_per_px = board.find(cv2.resize(np.array(page.convert("RGB")), None, fx=0.25, fy=0.25)), 4 * 25.4
        mm_per_px /= page.info["dpi"][0]
    assert np.ptp(view.pixels, axis=0) * mm_per_px == pytest.approx([6 * 22.5, 4 * 22.5], abs=0.2)
    size_pt = re.search(rb"MediaBox \[ 0 0 ([\d.]+) ([\d.]+)", Path("board.pdf").read_bytes()).groups()
    assert np.array(size_pt, float) / 72 * 25.4 == pytest.approx([297, 210], abs=0.1)
    assert "larger --paper" in calibrate("board", "--square-mm", 40, "-o", "large.pdf", status=2)
    assert not Path("large.pdf").exists()
