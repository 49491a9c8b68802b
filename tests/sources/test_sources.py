import shutil
import signal
import time

import cv2
import numpy as np
import pytest

from posert import SourceError, open_source
from posert.sources.live_address import Address, has_gstreamer
from tests.stream import Stream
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
