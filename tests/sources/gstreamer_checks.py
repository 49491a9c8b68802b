"""Checks that test_gstreamer.py runs in the system's Python, whose OpenCV has GStreamer. They need no pytest."""

import itertools
import socket
import threading
import time

from posert import SourceError, open_source

GREEN = "videotestsrc is-live=true pattern=green ! video/x-raw,width=64,height=48,framerate=30/1"


def newest_frame():
    with open_source(GREEN) as source:
        first = source.read(30)
        while source.dropped < 5:
            time.sleep(0.02)
        assert source.read(30).index > first.index + 5
    blue, green, red = first.image_bgr[0, 0].tolist()
    assert first.image_bgr.shape == (48, 64, 3) and green > 250 and max(blue, red) < 5


def own_sinks():
    for ending in ("videoconvert ! video/x-raw,format=GRAY8", "videoconvert ! video/x-raw,format=GRAY16_LE"):
        with open_source(f"{GREEN} ! {ending} ! appsink") as source:
            image = source.read(30).image_bgr
        assert image.shape == (48, 64, 3) and image.dtype == "uint8" and 130 < image.mean() < 170, ending


def ending():
    with open_source(GREEN.replace("is-live=true", "is-live=true num-buffers=3")) as source:
        while not source.reconnects:
            assert source.read(30) is not None


def stall():
    """Each connection sends its own number as pixels, and then hangs."""
    server, connections = socket.create_server(("127.0.0.1", 0)), []

    def serve():
        for number in itertools.count(1):
            connections.append(server.accept()[0])
            connections[-1].sendall(bytes([number]) * 64 * 48 * 3 * 4)

    threading.Thread(target=serve, daemon=True).start()
    address = f"tcpclientsrc host=127.0.0.1 port={server.getsockname()[1]}"
    with open_source(f"{address} ! rawvideoparse format=bgr width=64 height=48", timeout_s=1) as source:
        assert source.read(30).image_bgr.max() == 1
        while source.read(30).image_bgr.max() == 1:
            pass
        assert source.reconnects == 1


def refusals():
    for name, cause in (
        ("/dev/video97", "Cameras present"),
        (97, "Cameras present"),
        ("nosuch ! thing", "nosuch ! thing"),
    ):
        try:
            open_source(name)
        except SourceError as error:
            assert cause in str(error), error
        else:
            raise AssertionError(name)


if __name__ == "__main__":
    for check in (newest_frame, own_sinks, ending, stall, refusals):
        check()
