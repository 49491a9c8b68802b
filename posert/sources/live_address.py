"""The ways to name a live source, and how OpenCV opens each."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote

import cv2

from posert.errors import SourceError

_LOGIN = re.compile(r"(?<=://)([^\s:/@]*):(\S*)@")
_SECRET_FIELD = re.compile(r"""(?i)([\w-]*(?:pass|pwd|-pw|token|secret|key|auth)[\w-]*=)("[^"]*"|'[^']*'|[^\s&]*)""")


def is_live(text: str) -> bool:
    """Say whether text names a camera, a stream or a pipeline, rather than a file."""
    return text.startswith("/dev/") or (
        not Path(text[:255]).exists() and (text.isdigit() or "://" in text or " ! " in text)
    )


def redacted(text: str) -> str:
    """Hide passwords and tokens."""
    return _SECRET_FIELD.sub(r"\1***", re.sub(r"(?<=://).*@", "***@", text))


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
        if text.isdigit():
            return cls(f"camera {text}", int(text), cv2.CAP_ANY, tuple(settings))
        return cls(text, text, cv2.CAP_V4L2, tuple(settings))

    def open(self, timeout_s: float) -> cv2.VideoCapture:
        """Open the source, or raise."""
        if self.api == cv2.CAP_GSTREAMER and not has_gstreamer():
            raise SourceError(
                f"{self.name} needs an OpenCV with GStreamer, such as JetPack's or Debian's. "
                "Uninstall the opencv-python wheels, which hide it."
            )
        is_device = self.api in (cv2.CAP_ANY, cv2.CAP_V4L2)
        timeout_ms = int(timeout_s * 1000)
        timeouts = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, timeout_ms, cv2.CAP_PROP_READ_TIMEOUT_MSEC, timeout_ms]
        # Each decoding thread holds one frame back.
        timeouts += [cv2.CAP_PROP_N_THREADS, 1] * (self.api == cv2.CAP_FFMPEG)
        capture = cv2.VideoCapture(self.target, self.api, [] if is_device else timeouts)
        if not capture.isOpened():
            cameras = ", ".join(cameras_present()) or "none"
            cure = f"Cameras present: {cameras}." if is_device else "Check the address, and that it is running."
            raise SourceError(f"Cannot open {self.name}. {cure}")
        for setting, value in self.settings:
            capture.set(setting, value)
        return capture


def csi_pipeline(sensor: int, size_wh: tuple[int, int], fps: float) -> str:
    """Return the GStreamer pipeline of a Jetson's CSI camera."""
    return (
        f"nvarguscamerasrc sensor-id={sensor} ! "
        f"video/x-raw(memory:NVMM),width={size_wh[0]},height={size_wh[1]},framerate={round(fps)}/1 ! "
        "nvvidconv ! video/x-raw,format=BGRx ! videoconvert ! video/x-raw,format=BGR ! "
        "appsink drop=true max-buffers=1 sync=false"
    )
