import json
import shutil
import signal
import subprocess
import threading
import time

import cv2
import numpy as np
import pytest

from posert import SourceError, open_source
from posert.sources.live_address import Address, has_gstreamer
from posert.sources.redaction import redacted
from tests.sources.inputs import noise, write_camera, write_video
from tests.stream import Camera, Stream
from tests.world import command


@pytest.fixture
def stream():
    if not shutil.which("ffmpeg"):
        pytest.skip("ffmpeg is not installed")
    server = Stream()
    server.start()
    yield server
    server.stop()


def test_a_video_loses_no_frame_to_a_slow_reader(tmp_path):
    video = cv2.VideoWriter(str(tmp_path / "é.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 10, (64, 48))
    for level in range(0, 200, 10):
        video.write(np.full((48, 64, 3), level, np.uint8))
    video.release()
    with open_source(tmp_path / "é.avi") as source:
        seen = [(round(f.image_bgr.mean() / 10), round(f.time_s * 10), time.sleep(0.005)) for f in source]
    assert (seen, source.skipped) == ([(index, index, None) for index in range(20)], 0)


def test_a_glob_is_in_natural_order(tmp_path):
    for name in ("10", "2", "1"):
        cv2.imwrite(str(tmp_path / f"a{name}.png"), np.zeros((4, 4), np.uint8))
    assert [frame.source[-6:] for frame in open_source(tmp_path / "a*.png")] == ["a1.png", "a2.png", "10.png"]


def test_a_stalled_consumer_gets_the_newest_frame(stream):
    with open_source(stream.url) as source:
        first = source.read(5)
        while source.dropped < 15:
            time.sleep(0.05)
        assert source.read(5).index > first.index + 15


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_a_stream_that_dies_or_stalls_is_reported_and_reopened(stream, caplog, fault):
    with open_source(stream.url.replace("//", "//robot:hunter2@"), timeout_s=1.5) as source:
        assert "hunter2" not in source.read(5).source
        stream.signal(fault)
        while "reconnecting" not in caplog.text:
            time.sleep(0.05)
        source.read(0)
        stream.stop()
        stream.start()
        assert source.read(30) is not None
        assert source.reconnects == 1
    assert "hunter2" not in caplog.text


@pytest.mark.parametrize("login", ["robot:hunter2@", "robot:hun/ter@2#@"])
def test_passwords_never_reach_the_output(login):
    closed = Stream().url.replace("http://", f"rtsp://{login}") + "?password=hunter2"
    result = command("run", "--source", closed, status=2)
    assert "127.0.0.1" in result.stderr
    assert "hun" not in result.stderr + result.stdout


def test_a_camera_that_never_opens_lists_those_present():
    with pytest.raises(SourceError, match="Cameras present: "):
        open_source("/dev/video97")


def test_csi_is_a_gstreamer_pipeline():
    address = Address.parse("csi://1", (1920, 1080), 60, False)
    assert "sensor-id=1" in address.target
    assert "width=1920,height=1080,framerate=60/1" in address.target


def test_a_pipeline_runs_or_says_what_it_needs():
    pipeline = "videotestsrc ! video/x-raw,width=64,height=48"
    if has_gstreamer():
        with open_source(pipeline) as source:
            assert source.read(5).image_bgr.shape == (48, 64, 3)
    else:
        with pytest.raises(SourceError, match="needs an OpenCV with GStreamer"):
            open_source(pipeline)


def until(condition):
    deadline = time.monotonic() + 30
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


@pytest.mark.parametrize(
    ("name", "how"), [("a.mp4", {"hidden": 15}), ("a.mov", {"sound_s": 9}), ("a.mkv", {"sound_s": 9})]
)
def test_a_video_that_is_trimmed_or_has_longer_sound_is_whole(tmp_path, name, how):
    with open_source(write_video(tmp_path / name, [noise()] * 30, **how)) as source:
        assert (len(list(source)), source.skipped) == (30 - how.get("hidden", 0), 0)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_video_that_is_cut_short_is_reported(tmp_path, name):
    images = [noise(seed=seed) for seed in range(40)]
    whole = write_video(tmp_path / name, images, "mjpeg").read_bytes()
    (tmp_path / name).write_bytes(whole[: len(whole) // 2])
    with open_source(tmp_path / name) as source:
        assert 5 < len(list(source)) < 30
    assert source.skipped > 10


def test_frames_that_depend_on_a_damaged_one_are_skipped(tmp_path):
    images = [np.roll(cv2.resize(noise(16, 12), (128, 96)), 3 * step, 1) for step in range(36)]
    data = bytearray(write_video(tmp_path / "a.mp4", images).read_bytes())
    right = {round(frame.time_s, 3): frame.image_bgr for frame in open_source(tmp_path / "a.mp4")}
    at = data.index(b"\0\0\1\xb6", len(data) // 3) + 20
    data[at : at + 60] = bytes(60)
    (tmp_path / "a.mp4").write_bytes(data)
    with open_source(tmp_path / "a.mp4") as source:
        frames = list(source)
    assert source.skipped == 36 - len(frames) > 0 and frames[-1].index == 35
    assert all(np.array_equal(frame.image_bgr, right[round(frame.time_s, 3)]) for frame in frames)


def test_a_title_in_latin_1_does_not_matter(tmp_path):
    whole = write_video(tmp_path / "a.avi", [noise()]).read_bytes()
    (tmp_path / "a.avi").write_bytes(whole.replace(b"Gruen", "Grün ".encode("latin-1")))
    assert b"Gruen" in whole and len(list(open_source(tmp_path / "a.avi"))) == 1


def test_a_video_with_12_bits_in_16_keeps_its_brightness(tmp_path):
    grey = noise()[..., 0]
    write_video(tmp_path / "a.mkv", [grey.astype(np.uint16) * 16], "ffv1", layouts=("gray16le", "gray16le"))
    (frame,) = open_source(tmp_path / "a.mkv")
    assert np.abs(frame.image_bgr - grey[..., None].astype(int)).max() <= 1


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")
def test_a_portrait_video_is_turned_as_ffmpeg_shows_it(tmp_path):
    data = write_video(tmp_path / "a.mp4", [cv2.resize(noise(4, 3), (64, 48))]).read_bytes()
    at = data.index(b"tkhd") + 44
    quarter_turn = np.array([0, 1 << 16, 0, -1 << 16, 0], ">i4").tobytes()
    (tmp_path / "a.mp4").write_bytes(data[:at] + quarter_turn + data[at + 20 :])
    subprocess.run(["ffmpeg", "-nostdin", "-v", "quiet", "-i", tmp_path / "a.mp4", tmp_path / "a.png"], check=True)
    (frame,) = open_source(tmp_path / "a.mp4")
    assert frame.orientation == 6
    assert np.abs(frame.image_bgr - cv2.imread(str(tmp_path / "a.png")).astype(int)).mean() < 5


@pytest.mark.parametrize("ending", [b"", b"\xff\xd9"])
def test_jpegs_that_arrive_cut_short_are_never_filled_from_earlier_ones(caplog, ending):
    later = cv2.imencode(".jpg", noise(seed=1))[1].tobytes()
    with Camera([noise()]) as camera, open_source(camera.url) as source:
        camera.parts = [later[: len(later) // 2] + ending]
        until(lambda: source.skipped)
        source.read(0)
        assert source.read(0.3) is None
        camera.parts = [later]
        assert source.read(30) is not None
    assert caplog.text.count("cut short") == 1


def test_a_stream_of_damaged_frames_alone_is_refused_and_let_go():
    before = set(threading.enumerate())
    with Camera([cv2.imencode(".jpg", noise())[1].tobytes()[:1500]]) as camera:
        with pytest.raises(SourceError, match="only damaged frames"):
            open_source(camera.url, timeout_s=1)
        until(lambda: not any(each.name.startswith("posert") for each in set(threading.enumerate()) - before))


@pytest.mark.parametrize("codec", ["libx264", "mjpeg"])
def test_a_stream_that_changes_size_is_not_stretched(tmp_path, caplog, codec):
    def part(*size_wh):
        if codec == "mjpeg":
            return noise(*size_wh)
        return write_video(tmp_path / "a.h264", [noise(*size_wh)] * 2, codec).read_bytes()

    with Camera([part(64, 48)], raw=codec != "mjpeg") as camera, open_source(camera.url) as source:
        for width, height in ((64, 32), (128, 96)):
            camera.parts = [part(width, height)]
            until(lambda shape=(height, width, 3): source.read(30).image_bgr.shape == shape)
    assert "changed from 64 x 48 to 64 x 32" in caplog.text


def test_a_frame_that_the_decoder_held_back_is_not_given_out_after_a_stall(tmp_path, caplog):
    with Camera([write_video(tmp_path / "a.h264", [noise()] * 2, "libx264").read_bytes()], raw=True) as camera:
        source = open_source(camera.url, timeout_s=2)
        camera.parts, stalled_at = [b""], time.monotonic()
        until(lambda: "reconnecting" in caplog.text)
        last = source.read(0)
    source.close()
    assert last.arrived_at < stalled_at + 1.9


def test_intrinsics_with_no_size_are_refused_when_the_stream_changes_shape(pose_run, tmp_path, monkeypatch):
    dumps = json.dumps
    write_camera(tmp_path / "k.json")
    with Camera([np.zeros((480, 640, 3), np.uint8)]) as camera:

        def after_first_frame(record):
            camera.parts = [np.zeros((360, 640, 3), np.uint8)]
            return dumps(record)

        monkeypatch.setattr(json, "dumps", after_first_frame)
        assert "640 x 360" in pose_run("--source", camera.url, "--intrinsics", "k.json", status=2).err.split("Error")[1]


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("rtsp://cam.example:554/user=admin_pw=hunter2.sdp", "rtsp://cam.example:554/***"),
        ("http://cam.example/video?loginpas=hunter2&p=hunter2", "http://cam.example/***"),
        ("rtmp://cam.example/live/hunter2", "rtmp://cam.example/***"),
        ("rtsp://admin:hunter2@cam.example/", "rtsp://cam.example"),
        ("rtsp://admin:hun@ter2@[::1]:554", "rtsp://[::1]:554"),
        ("rtsp://hunter2:1/x@cam.example/live", "rtsp://***"),
        ("http://cam.example/video?p=a@hunter2", "http://***"),
        ("admin:hunter2@cam.example/live", "cam.example/***"),
        ("hunter2/video?p=hunter2", "***"),
        ('rtspsrc location=rtsp://a:hunter2@cam user-pw="a ! hunter2" ! decodebin', "rtspsrc ! decodebin"),
    ],
)
def test_only_the_safe_parts_of_an_address_are_shown(address, shown):
    assert redacted(address) == shown


@pytest.mark.parametrize(
    "arguments",
    [
        "rtsp://robot:hunter2@127.0.0.1/live",
        "--demo . http://127.0.0.1/live?p=hunter2",
        "--demo --intrinsics=rtsp://robot:hunter2\\'@127.0.0.1/live",
        "--demo --save rtsp://robot:hunter2@127.0.0.1/live",
        "--source robot:hunter2@127.0.0.1/live",
        "--source 127.0.0.1:8080/live?loginpas=hunter2",
        "--source rtspsrc user-pw=hunter2 ! decodebin",
    ],
)
def test_a_password_in_the_wrong_place_is_not_repeated(pose_run, arguments):
    assert "hunter2" not in "".join(pose_run(*arguments.split(), status=2))


def test_the_camera_gets_the_address_as_it_was_written():
    with Camera([noise()]) as camera, open_source(camera.url + "?user=a@b&p=hunter2") as source:
        assert "hunter2" not in source.read(30).source
    assert camera.requests == ["/live?user=a@b&p=hunter2"]
