"""Counting the time that a frame spends in its networks."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from posert.backends.cpu import CpuRunner
from posert.backends.cuda.runner import Replayer
from posert.backends.openvino.runner import OpenVinoRunner


class Meter:
    """Running totals: the time for which any thread was in a network, and the pictures that went through."""

    def __init__(self) -> None:
        self.network_s, self.rows, self.compiling_s = 0.0, 0, 0.0
        self._inside: set[int] = set()
        self._lock, self._since_s = threading.Lock(), 0.0

    def metered(self, network: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap a network, or a runner's method. Its last argument has a row for each picture."""

        def run(*arguments: Any) -> Any:
            if (thread := threading.get_ident()) in self._inside:
                return network(*arguments)
            with self._lock:
                self._since_s = self._since_s if self._inside else self.now_s()
                self._inside.add(thread)
                self.rows += len(arguments[-1])
            try:
                return network(*arguments)
            finally:
                with self._lock:
                    self._inside.remove(thread)
                    self.network_s += 0 if self._inside else self.now_s() - self._since_s

        return run

    def now_s(self) -> float:
        """Read a clock that stands still while a peer compiles."""
        return time.perf_counter() - self.compiling_s

    @contextmanager
    def compiling(self) -> Iterator[None]:
        """Stop the clock for what a peer does only once."""
        began = time.perf_counter()
        yield
        self.compiling_s += time.perf_counter() - began


METER = Meter()


def meter_posert() -> None:
    """Count posert's own networks from now on. It costs a few microseconds a call."""
    for runner in (CpuRunner, OpenVinoRunner, Replayer):
        runner.__call__ = METER.metered(runner.__call__)  # type: ignore[method-assign]
