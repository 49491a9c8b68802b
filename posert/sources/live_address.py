"""The ways to name a live source, and how each is opened."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote

import cv2

from posert.data.images import decode_jpeg, to_8_bits
from posert.errors import SourceError
from posert.runtime.inputs import checked_frame
from posert.sources.frames import Frame, Source
from posert.sources.redaction import redacted

# Not a host with its port, followed by an @ in the path or the query.
_LOGIN = re.compile(r"(?<=://)(?![\w-]+(?:\.[\w-]+)+:\d+[/?]|localhost:\d+[/?])([^\s:/@]*):([^\s?]*|\S*)@")
_UNCONVERTED = (cv2.VideoWriter.fourcc(*"MJPG"), cv2.VideoWriter.fourcc(*"Y16 "))
_OPENCV = tuple(map(int, re.findall(r"\d+", cv2.__version__)[:2]))


def is_live(text: str) -> bool:
    """Say whether text names a camera, a stream or a pipeline, rather than a file."""
    if os.path.exists(text):
        return Path(text).is_char_device()
    return text.isdecimal() or text.startswith(("/dev/video", "/dev/v4l/")) or "://" in text or " ! " in text


def cameras_present() -> list[str]:
    """List the V4L2 devices with their names."""
    entries = sorted(Path("/sys/class/video4linux").glob("video*/name"))
    return [f"/dev/{entry.parent.name} ({entry.read_text().strip()})" for entry in entries]


def has_gstreamer() -> bool:
    """Say whether this OpenCV can open pipelines. The wheels on PyPI cannot."""
    return bool(cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER))


@dataclass(frozen=True)
class Address:
    """A live source. Only `name` is fit to show."""

    name: str
    target: int | str = field(repr=False)
    api: int
    settings: tuple[tuple[int, float], ...] = ()

    @classmethod
    def parse(cls, text: str, size_wh: tuple[int, int] | None, fps: float | None, mjpeg: bool) -> Address:
        """Read an index, a device path, `csi://N`, a GStreamer pipeline or a URL."""
        if sensor := re.fullmatch(r"csi://(\d+)", text):
            return cls(text, csi_pipeline(int(sensor[1]), size_wh or (1280, 720), fps or 30), cv2.CAP_GSTREAMER)
        if " ! " in text:
            sink = (
                ""
                if "appsink" in text
                else " ! videoconvert ! video/x-raw,format=BGR ! appsink drop=true max-buffers=1 sync=false"
            )
            return cls(redacted(text), text + sink, cv2.CAP_GSTREAMER)
        if "://" in text:
            # Unescaped, part of a password can be taken for the host, and FFmpeg would print it.
            escaped = _LOGIN.sub(lambda login: f"{login[1]}:{quote(unquote(login[2]), safe='')}@", text)
            return cls(redacted(text), escaped, cv2.CAP_FFMPEG)
        settings: list[tuple[int, float]] = [(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))] * mjpeg
        settings += zip((cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT), size_wh or (), strict=False)
        settings += [(cv2.CAP_PROP_FPS, fps)] if fps else []
        if text.isdecimal():
            return cls(f"camera {text}", int(text), cv2.CAP_ANY, tuple(settings))
        return cls(text, text, cv2.CAP_V4L2, tuple(settings))

    def open(self, timeout_s: float) -> Source:
        """Make one connection, or raise."""
        if self.api != cv2.CAP_FFMPEG:
            return _Capture(self, timeout_s)
        from posert.sources.video import StreamSource

        return StreamSource(str(self.target), self.name, timeout_s)


class _Capture(Source):
    """One connection to a camera or a pipeline, through OpenCV."""

    def __init__(self, address: Address, timeout_s: float) -> None:
        self._name, is_pipeline = address.name, address.api == cv2.CAP_GSTREAMER
        if is_pipeline and not has_gstreamer():
            raise SourceError(
                f"{address.name} needs an OpenCV with GStreamer, such as JetPack's or Debian's. "
                "Uninstall the opencv-python wheels, which hide it."
            )
        timeout_ms = int(timeout_s * 1000)
        timeouts = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, timeout_ms, cv2.CAP_PROP_READ_TIMEOUT_MSEC, timeout_ms]
        self._capture = cv2.VideoCapture(address.target, address.api, timeouts * (is_pipeline and _OPENCV >= (4, 7)))
        if not self._capture.isOpened():
            cameras = f"Cameras present: {', '.join(cameras_present()) or 'none'}."
            raise SourceError(
                f"Cannot open {address.name}. {'Try it with gst-launch-1.0.' if is_pipeline else cameras}"
            )
        for setting, value in address.settings:
            self._capture.set(setting, value)
        # OpenCV would fill a short JPEG from the frame before, and keep only the top 8 of 16 bits.
        if not is_pipeline and self._capture.get(cv2.CAP_PROP_FOURCC) in _UNCONVERTED:
            self._capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)
        if 0 < (fps := self._capture.get(cv2.CAP_PROP_FPS)) < 1000:
            self.fps = fps

    def __iter__(self) -> Iterator[Frame]:
        while self.is_wanted and (raw := self._capture.read()[1]) is not None:
            arrived_at, is_encoded = time.monotonic(), raw.shape[0] == 1
            if (image := decode_jpeg(raw.tobytes()) if is_encoded else checked_frame(to_8_bits(raw))) is None:
                self.skipped += 1
            else:
                yield Frame(0, self._name, image, None, arrived_at)

    def close(self) -> None:
        self._capture.release()


def csi_pipeline(sensor: int, size_wh: tuple[int, int], fps: float) -> str:
    """Return the GStreamer pipeline of a Jetson's CSI camera."""
    return (
        f"nvarguscamerasrc sensor-id={sensor} ! "
        f"video/x-raw(memory:NVMM),width={size_wh[0]},height={size_wh[1]},framerate={round(fps)}/1 ! "
        "nvvidconv ! video/x-raw,format=BGRx ! videoconvert ! video/x-raw,format=BGR ! "
        "appsink drop=true max-buffers=1 sync=false"
    )
