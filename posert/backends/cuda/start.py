"""What both GPU backends do as a network starts: check it against the CPU, and keep count of its failures."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np

from posert.arrays import Array
from posert.backends.cpu import CpuRunner
from posert.backends.cuda.device import Device
from posert.backends.cuda.runner import FRAME, Engine, GpuRunner, in_full_batches
from posert.backends.runner import NetworkSpec, Runner
from posert.cache import CacheEntry
from posert.errors import BackendError

# Whatever it says, a failure may pass, as a lack of memory does. One that repeats must not cost minutes at each start.
_TRIES, _PAUSE_S = 2, 24 * 3600

_log = logging.getLogger(__name__)


class _Failures(NamedTuple):
    in_a_row: int = 0
    last_at_s: float = 0.0
    cause: str = ""


class Attempt:
    """One network, at one precision, on one library and GPU."""

    def __init__(self, spec: NetworkSpec, precision: str, platform: str) -> None:
        self.spec, self.precision = spec, precision
        self.cache = CacheEntry(spec.graphs[precision], precision, platform, tuple(spec.batches))

    @contextmanager
    def recorded(self, *, retry: bool) -> Iterator[None]:
        """Hold the cache's entry, and record the outcome. Without `retry`, what keeps failing is refused for a day."""
        with self.cache.locked():
            stored = self.cache.read("failures")
            past = msgspec.json.decode(stored, type=_Failures) if stored else _Failures()
            if not retry and past.in_a_row >= _TRIES and 0 <= time.time() - past.last_at_s < _PAUSE_S:
                raise BackendError(
                    f"{past.cause} (as on the last {past.in_a_row} tries; it is tried again after a day, "
                    "or now if you name both the backend and the precision)"
                )
            try:
                yield
            except (BackendError, RuntimeError, TypeError, MemoryError) as error:  # the last three from TensorRT
                cause = str(error) or type(error).__name__
                self.cache.write("failures", msgspec.json.encode(_Failures(past.in_a_row + 1, time.time(), cause)))
                raise BackendError(cause) from error
            self.cache.write("failures", None)

    @cached_property
    def _reference(self) -> tuple[dict[str, Array], dict[str, Array]]:
        """The example inputs, and the CPU's outputs for them."""
        examples = self.spec.examples()
        with closing(CpuRunner(self.spec.graphs[self.precision], self.spec.threads, literal=True)) as cpu:
            return dict(zip(cpu.inputs, examples, strict=True)), cpu(*examples)

    def checked_runner(self, load: Callable[[Device], Engine]) -> Runner:
        """Load an engine, and return its runner if it agrees with the CPU at every batch size."""
        inputs, expected = self._reference
        with ExitStack() as undo:
            device = Device(self.spec.stream)
            undo.callback(device.close)
            with device:
                engine = load(device)
            undo.callback(engine.close)
            runner = GpuRunner(device, engine, inputs, expected, self.spec.batches)
            for batch in self.spec.batches:
                agreement = self._agreement(runner, batch, inputs, expected)
                _log.debug("%s %s, batch %d, against the CPU: %s", self.spec.name, self.precision, batch, agreement)
            undo.pop_all()
            return runner

    def _agreement(self, runner: Runner, batch: int, inputs: Mapping[str, Array], expected: Mapping[str, Array]) -> str:
        """Run every example, in full batches of one size."""

        def run(rows: Array) -> dict[str, Array]:
            return runner(*(array if name == FRAME else array[rows] for name, array in inputs.items()))

        found, rows = in_full_batches(run, len(next(iter(inputs.values()))), batch)
        expected = {name: array[rows] for name, array in expected.items()}
        for name, array in found.items():
            if (np.isfinite(expected[name]) & ~np.isfinite(array)).any():
                raise BackendError(f"its output {name!r} is not finite")
        return self.spec.compare(found, expected, self.precision)
