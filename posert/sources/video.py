"""A video file."""

import logging
import time
from collections.abc import Iterator
from pathlib import Path

import cv2

from posert.errors import SourceError
from posert.sources.frames import Frame, Source

_MOST_BAD_IN_A_ROW = 100

_log = logging.getLogger(__name__)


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
