"""A camera or stream, read by a thread that keeps only the newest frame."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import suppress

import cv2

from posert.errors import SourceError
from posert.sources.frames import Frame, Source
from posert.sources.live_address import Address

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.1, 5.0

_log = logging.getLogger(__name__)


class LiveSource(Source):
    """Lag cannot build up, and a source that stalls or goes away is reported and reopened with back-off."""

    is_live = is_sequence = True

    def __init__(self, address: Address, timeout_s: float) -> None:
        self._address, self._timeout_s = address, timeout_s
        self._newest: Frame | None = None
        self._changed, self._closed = threading.Condition(), threading.Event()
        capture = address.open(timeout_s)
        if 0 < (fps := capture.get(cv2.CAP_PROP_FPS)) < 1000:
            self.fps = fps
        self._reader = threading.Thread(target=self._read, args=(capture,), name="posert-source", daemon=True)
        self._reader.start()
        with self._changed:
            self._changed.wait_for(lambda: self._newest, 2 * timeout_s)
        if self._newest is None:
            self.close()
            raise SourceError(f"{address.name} opened but sends no frames. Is another program using it?")

    def _read(self, capture: cv2.VideoCapture) -> None:
        index, pause_s = 0, _FIRST_PAUSE_S
        while not self._closed.is_set():
            is_read = False
            with suppress(cv2.error):
                is_read, image = capture.read()
            if is_read:
                if pause_s > _FIRST_PAUSE_S:
                    _log.warning("%s is back", self._address.name)
                    self.reconnects, pause_s = self.reconnects + 1, _FIRST_PAUSE_S
                with self._changed:
                    self.dropped += self._newest is not None
                    self._newest = Frame(index, self._address.name, image, time.time(), time.monotonic())
                    self._changed.notify_all()
                index += 1
                continue
            if pause_s == _FIRST_PAUSE_S:
                _log.warning("%s stopped sending frames; reconnecting", self._address.name)
            capture.release()
            if not self._closed.wait(pause_s):
                with suppress(SourceError, cv2.error):
                    capture = self._address.open(self._timeout_s)
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
        capture.release()

    def read(self, timeout_s: float | None = None) -> Frame | None:
        """Return the newest frame not yet taken, or None on time-out or once closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._newest or self._closed.is_set(), timeout_s)
            frame, self._newest = self._newest, None
        return None if self._closed.is_set() else frame

    def __iter__(self) -> Iterator[Frame]:
        return iter(self.read, None)

    def close(self) -> None:
        self._closed.set()
        with self._changed:
            self._changed.notify_all()
        self._reader.join(self._timeout_s + 1)
