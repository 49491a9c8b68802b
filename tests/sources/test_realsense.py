"""The real librealsense, fed by its software device."""

import threading
import time
from contextlib import suppress

import numpy as np
import pytest

from posert import SourceError, open_source
from tests.sources.test_sources import until

rs = pytest.importorskip("pyrealsense2")
UNIT_M, BASELINE_M = 0.00025, 0.05
RECORDING = "a.db3" if hasattr(rs.context, "convert_bag_to_db3") else "a.bag"  # what this version of it writes


def intrinsics(width, height, focal, model=rs.distortion.none, coefficients=(0, 0, 0, 0, 0)):
    made = rs.intrinsics()
    made.width, made.height, made.ppx, made.ppy = width, height, width / 2 + 1, height / 2 - 1
    made.fx, made.fy, made.model, made.coeffs = focal, focal + 1, model, list(coefficients)
    return made


class Device:
    """Sees a small square at half a metre before a wall, on the axis of a depth sensor beside the colour one."""

    def __init__(self, serial="123", size_wh=(160, 120)):
        self.device, self.sensors, self.profiles, self._size_wh = rs.software_device(), [], [], size_wh
        self.device.register_info(rs.camera_info.serial_number, serial)
        self.device.register_info(rs.camera_info.name, "Software")
        width, height = size_wh
        self._add(rs.stream.depth, rs.format.z16, 2, intrinsics(width // 2, height // 2, width * 0.4))
        self._add(rs.stream.color, rs.format.rgb8, 3, intrinsics(width, height, width))
        self.sensors[0].add_read_only_option(rs.option.depth_units, UNIT_M)
        beside = rs.extrinsics()
        beside.rotation, beside.translation = np.eye(3).ravel().tolist(), [BASELINE_M, 0, 0]
        self.profiles[0].register_extrinsics_to(self.profiles[1], beside)
        self.device.create_matcher(rs.matchers.default)

    def _add(self, kind, layout, pixel_bytes, lens):
        stream = rs.video_stream()
        stream.type, stream.fmt, stream.bpp, stream.intrinsics, stream.fps = kind, layout, pixel_bytes, lens, 30
        stream.width, stream.height, stream.index, stream.uid = lens.width, lens.height, 0, len(self.sensors)
        self.sensors.append(self.device.add_sensor(str(kind)))
        self.profiles.append(self.sensors[-1].add_video_stream(stream, True))

    def expose(self, number, with_depth=True):
        width, height = self._size_wh
        depth = np.full((height // 2, width // 2), 4000 + number % 256, np.uint16)
        depth[height // 4 - 4 : height // 4 + 3, width // 4 - 2 : width // 4 + 5] = 0.5 / UNIT_M
        colour = np.full((height, width, 3), (200, 100, number % 256), np.uint8)
        for at in (0, 1) if with_depth else (1,):
            frame, pixels = rs.software_video_frame(), (depth, colour)[at]
            frame.pixels, (frame.stride, frame.bpp) = pixels, pixels.strides[:2]
            frame.frame_number, frame.timestamp, frame.depth_units = number, 1000 + number * 1000 / 30, UNIT_M
            frame.domain, frame.profile = (
                rs.timestamp_domain.hardware_clock,
                self.profiles[at].as_video_stream_profile(),
            )
            self.sensors[at].on_video_frame(frame)

    def record(self, path, count, without_depth=()):
        recorder, sink = rs.recorder(str(path), self.device), rs.syncer()
        for sensor, profile in zip(self.sensors, self.profiles, strict=True):
            sensor.open(profile)
            sensor.start(sink)
        for number in range(count):
            self.expose(number, number not in without_depth)
            time.sleep(0.03)
        for sensor in self.sensors:
            sensor.stop()
            sensor.close()
        del recorder


def check(frame):
    blue, green, red = frame.image_bgr[0, 0].tolist()
    assert (green, red, frame.camera.fx, frame.camera.cy, frame.camera.width) == (100, 200, 160, 59, 160)
    assert frame.depth_m[10, 80] == pytest.approx((4000 + blue) * UNIT_M, abs=1e-6)
    square = np.argwhere(np.abs(frame.depth_m - 0.5) < 1e-4).mean(0)[::-1]
    assert np.abs(square - frame.camera.project(np.array([BASELINE_M, 0, 0.5]))).max() < 1.5


@pytest.fixture
def context(monkeypatch):
    """Every context that posert makes is this one, which looks for no cameras on the network."""
    made, kept = rs.context({"dds": False}), []
    made.set_devices_changed_callback(lambda change: kept.append(change.get_new_devices()))  # or they are forgotten
    monkeypatch.setattr(rs, "context", lambda: made)
    yield made
    made.set_devices_changed_callback(lambda _: None)
    kept.clear()


def test_a_recording_gives_each_frame_once_with_its_own_aligned_depth(context, tmp_path):
    Device().record(tmp_path / RECORDING, 12, without_depth=range(4, 8))
    with open_source(tmp_path / RECORDING) as source:
        frames = [(frame, time.sleep(0.05))[0] for frame in source]
    assert [frame.image_bgr[0, 0, 0] for frame in frames] == list(range(12))
    assert [frame.time_s for frame in frames] == pytest.approx(np.arange(12) / 30)
    for frame in frames[:4] + frames[8:]:
        check(frame)
    assert all(frame.depth_m is None for frame in frames[5:7])


def test_a_recording_replays_exactly_as_a_scene(context, pose_run, tmp_path):
    Device().record(tmp_path / RECORDING, 2)
    pose_run("--source", RECORDING, "--record", "take")
    with open_source(RECORDING) as source:
        for first, again in zip(source, open_source("take"), strict=True):
            assert np.array_equal(first.depth_m, again.depth_m) and np.array_equal(first.image_bgr, again.image_bgr)
            assert (first.camera, first.time_s) == (again.camera, again.time_s)
    assert (tmp_path / "take/depth/000001.png").exists()


def test_a_camera_gives_its_newest_frame_and_is_reopened_after_a_stall(context, caplog):
    device, is_on, is_done = Device("456"), threading.Event(), threading.Event()
    device.device.add_to(context)

    def run():
        number = 0
        while not is_done.wait(1 / 30):
            if is_on.is_set():
                with suppress(RuntimeError):  # while the pipeline is stopped
                    device.expose(number := number + 1)

    is_on.set()
    (thread := threading.Thread(target=run)).start()
    try:
        with pytest.raises(SourceError, match="present: 456"):
            open_source("realsense://789")
        with open_source("realsense://", timeout_s=1) as source:
            first = source.read(30)
            until(lambda: source.dropped > 5)
            check(newest := source.read(30))
            assert newest.index > first.index + 5 and source.has_depth
            is_on.clear()
            until(lambda: "reconnecting" in caplog.text)
            source.read(0)
            is_on.set()
            check(source.read(30))
            assert source.reconnects == 1
    finally:
        is_done.set()
        thread.join()


@pytest.mark.parametrize(
    "model", ["none", "brown_conrady", "inverse_brown_conrady", "modified_brown_conrady", "kannala_brandt4"]
)
def test_our_camera_projects_as_the_library_does(model):
    from posert.sources.realsense import camera_of

    lens = intrinsics(1280, 720, 640, getattr(rs.distortion, model), (-0.056, 0.066, -0.0007, 0.0005, -0.021))
    points = np.random.default_rng(0).uniform([-0.9, -0.5, 1], [0.9, 0.5, 1], (50, 3))
    theirs = [rs.rs2_project_point_to_pixel(lens, point) for point in points.tolist()]
    assert np.abs(camera_of(lens).project(points) - theirs).max() < 0.05


@pytest.mark.parametrize("name", ["a.bag", "a.db3"])
def test_another_file_is_refused(context, tmp_path, name):
    (tmp_path / name).write_text("no recording")
    with pytest.raises(SourceError, match="as a RealSense recording"):
        open_source(tmp_path / name)
