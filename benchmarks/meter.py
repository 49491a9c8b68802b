"""Counting the time that a frame spends in its networks."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from posert.backends.cpu import CpuRunner
from posert.backends.cuda.runner import Replayer
from posert.backends.openvino.runner import OpenVinoRunner


class Meter(threading.local):
    """One thread's running totals."""

    network_s, rows, compiling_s, _is_inside = 0.0, 0, 0.0, False

    def metered(self, network: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap a network, or a runner's method. Its last argument has a row for each picture."""

        def run(*arguments: Any) -> Any:
            if self._is_inside:
                return network(*arguments)
            self._is_inside, began = True, self.now_s()
            try:
                return network(*arguments)
            finally:
                self._is_inside = False
                self.network_s += self.now_s() - began
                self.rows += len(arguments[-1])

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
    """Count posert's own networks from now on. It costs about a microsecond a call."""
    for runner in (CpuRunner, OpenVinoRunner, Replayer):
        runner.__call__ = METER.metered(runner.__call__)  # type: ignore[method-assign]
