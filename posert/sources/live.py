"""A camera or stream, read by a thread that keeps only the newest frame."""

import logging
import threading
import time
from collections.abc import Callable, Iterator

from posert.errors import SourceError
from posert.sources.frames import Frame, Source

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.1, 5.0
_WATCH_EVERY_S, _REPORT_EVERY_S = 0.1, 10.0
_MOST_STUCK = 8

_log = logging.getLogger(__name__)


class LiveSource(Source):
    """Lag cannot build up, and a source that stalls or goes away is reported and reopened with back-off.

    `connect` opens one connection, whose frames end when it fails. Each is read in a thread of its own, since some
    have no time-out: a reader that is stuck is left behind, and closes its connection if it ever wakes.
    """

    is_live = is_sequence = True

    def __init__(self, name: str, connect: Callable[[], Source], timeout_s: float) -> None:
        self._name, self._connect, self._timeout_s = name, connect, timeout_s
        self._newest: Frame | None = None
        self._reader: threading.Thread | None = None
        self._connection: Source | None = None
        self._failure: Exception | None = None
        self._arrivals, self._shape, self._is_down = 0, tuple[int, ...](), False
        self._due_at = self._report_at = 0.0
        self._changed, self._closed = threading.Condition(), threading.Event()
        self._watcher = threading.Thread(target=self._keep_connected, name="posert-watch", daemon=True)
        self._watcher.start()
        try:
            with self._changed:
                self._changed.wait_for(lambda: self._arrivals or self._closed.is_set())
            if not self._arrivals:
                cause = (
                    "only damaged frames."
                    if self.skipped
                    else "no frames. Check the address, and that no other program uses it."
                )
                raise self._failure or SourceError(f"{name} sends {cause}")
        except BaseException:
            self.close()
            raise

    def _keep_connected(self) -> None:
        readers, pause_s = list[threading.Thread](), _FIRST_PAUSE_S
        while not self._closed.is_set():
            readers = [reader for reader in readers if reader.is_alive()]
            if len(readers) < _MOST_STUCK:
                readers.append(self._watch_a_reader())
            if not self._arrivals:
                self._stop()
            elif not self._is_down and not self._closed.is_set():
                _log.warning("%s stopped sending frames; reconnecting", self._name)
                self._is_down, pause_s = True, _FIRST_PAUSE_S
            self._closed.wait(pause_s)
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)

    def _watch_a_reader(self) -> threading.Thread:
        """Start a reader, and return it once it has ended or has been silent for too long."""
        self._reader = reader = threading.Thread(target=self._read, name="posert-source", daemon=True)
        self._connection, self._due_at, earlier = None, time.monotonic() + 3 * self._timeout_s + 1, self.skipped
        reader.start()
        while reader.is_alive() and time.monotonic() < self._due_at:
            reader.join(_WATCH_EVERY_S)
            self._count_damage(earlier)
        self._abandon()
        return reader

    def _abandon(self) -> None:
        self._reader = None
        if (connection := self._connection) is not None:
            connection.is_wanted = False

    def _count_damage(self, earlier: int) -> None:
        if self._connection is None or (skipped := earlier + self._connection.skipped) == self.skipped:
            return
        self.skipped = skipped
        if time.monotonic() > self._report_at:
            _log.warning("%s sends frames that are damaged or cut short. Skipped: %d so far.", self._name, skipped)
            self._report_at = time.monotonic() + _REPORT_EVERY_S

    def _read(self) -> None:
        try:
            with self._connect() as connection:
                if self._reader is not threading.current_thread():
                    return
                self._connection, self.fps = connection, connection.fps
                self.has_depth, self.has_camera = connection.has_depth, connection.has_camera
                for frame in connection:
                    if self._closed.is_set() or self._reader is not threading.current_thread():
                        return
                    self._offer(frame)
        except Exception as error:  # raised to the caller on the first connection; later ones are simply retried
            self._failure = error

    def _offer(self, frame: Frame) -> None:
        self._due_at = time.monotonic() + self._timeout_s + 0.5
        if self._is_down:
            _log.warning("%s is back", self._name)
            self.reconnects, self._is_down = self.reconnects + 1, False
        if self._arrivals and frame.image_bgr.shape[1::-1] != self._shape:
            _log.warning("%s changed from %d x %d to %d x %d", self._name, *self._shape, *frame.image_bgr.shape[1::-1])
        self._shape = frame.image_bgr.shape[1::-1]
        captured_s = time.time() - (time.monotonic() - frame.arrived_at)
        with self._changed:
            self.dropped += self._newest is not None
            self._newest = frame._replace(index=self._arrivals + self.skipped, source=self._name, time_s=captured_s)
            self._arrivals += 1
            self._changed.notify_all()

    def read(self, timeout_s: float | None = None) -> Frame | None:
        """Return the newest frame not yet taken, or None on time-out or once closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._newest or self._closed.is_set(), timeout_s)
            frame, self._newest = self._newest, None
        return None if self._closed.is_set() else frame

    def __iter__(self) -> Iterator[Frame]:
        return iter(self.read, None)

    def _stop(self) -> None:
        self._closed.set()
        self._abandon()
        with self._changed:
            self._changed.notify_all()

    def close(self) -> None:
        self._stop()
        self._watcher.join(self._timeout_s + 1)
