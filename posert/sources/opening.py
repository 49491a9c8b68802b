"""Frames from files, cameras and streams."""

from __future__ import annotations

import glob
import logging
import time
from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path

import cv2

from posert.data.images import IMAGE_SUFFIXES, list_images, natural_order, read_image
from posert.errors import InputError, SourceError
from posert.sources.frames import Frame, Source
from posert.sources.live import LiveSource
from posert.sources.live_address import Address, is_live

__all__ = ["Frame", "open_source"]

_MOST_BAD_IN_A_ROW = 100

_log = logging.getLogger(__name__)


def open_source(
    source: int | str | PathLike[str],
    *,
    size_wh: tuple[int, int] | None = None,
    fps: float | None = None,
    mjpeg: bool = False,
    timeout_s: float = 5.0,
) -> Source:
    """Open a camera index or device, `csi://0`, a GStreamer pipeline, a URL, a video, an image, a folder or a glob.

    Live sources hand over their newest frame and reconnect by themselves. Files lose no frame.
    """
    if isinstance(source, int) or is_live(str(source)):
        return LiveSource(Address.parse(str(source), size_wh, fps, mjpeg), timeout_s)
    path = Path(source).expanduser()
    if path.is_dir():
        return ImageSource(list_images(path))
    if path.exists():
        return ImageSource([path]) if path.suffix.lower() in IMAGE_SUFFIXES else VideoSource(path)
    matches = [
        Path(name) for name in glob.glob(str(path), recursive=True) if Path(name).suffix.lower() in IMAGE_SUFFIXES
    ]
    if not matches:
        raise SourceError(f"{path} does not exist, and matches no images.")
    return ImageSource(natural_order(matches))


class ImageSource(Source):
    """Still images. One that cannot be read is reported and skipped."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths, self.length = tuple(paths), len(paths)

    def __iter__(self) -> Iterator[Frame]:
        for index, path in enumerate(self.paths):
            try:
                image = read_image(path)
            except InputError as error:
                if self.length == 1:
                    raise
                _log.warning("%s Skipped.", error)
                self.skipped += 1
                continue
            yield Frame(index, str(path), image, None, time.monotonic())


class VideoSource(Source):
    """A video file."""

    is_sequence = True

    def __init__(self, path: Path) -> None:
        self.paths = (path,)
        self._capture = cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)
        if not self._capture.isOpened():
            raise SourceError(f"Cannot read {path}: it is not an image or a video that OpenCV can decode.")
        self.length = max(int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0) or None
        self.fps = self._capture.get(cv2.CAP_PROP_FPS) or self.fps

    def __iter__(self) -> Iterator[Frame]:
        index = failures = 0
        time_s = 0.0
        # A failed read is either the end or a damaged frame; only a later good one tells which.
        while failures < _MOST_BAD_IN_A_ROW:
            is_read, image = self._capture.read()
            if not is_read:
                failures += 1
                continue
            if failures:
                _log.warning("Cannot read %d frames of %s from frame %d. Skipped.", failures, self.paths[0], index)
                index, self.skipped, failures = index + failures, self.skipped + failures, 0
            time_s = self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000 or index / self.fps
            yield Frame(index, str(self.paths[0]), image, time_s, time.monotonic())
            index += 1
        if not index:
            raise SourceError(f"Cannot read {self.paths[0]}: none of its frames can be decoded.")
        # Containers estimate the count from the duration, so a small shortfall means nothing.
        if self.length and max(index, time_s * self.fps) < self.length - max(self.fps / 2, 0.02 * self.length):
            _log.warning("%s ends after %d of its %d frames. It may be cut short.", self.paths[0], index, self.length)
            self.skipped += self.length - index

    def close(self) -> None:
        self._capture.release()
