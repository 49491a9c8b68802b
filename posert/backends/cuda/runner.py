"""The loop that both GPU backends share: fill pinned buffers, replay a CUDA graph, read the results."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from posert.arrays import Array
from posert.backends import forks
from posert.backends.cuda.device import AFTER_FORK, Buffer, Device
from posert.backends.runner import in_chunks
from posert.errors import BackendError

_log = logging.getLogger(__name__)


class Engine(Protocol):
    """A graph on a device."""

    def bind(self, batch: int, inputs: Mapping[str, Buffer], outputs: Mapping[str, Buffer]) -> Callable[[], None]:
        """Return a function that queues one run of this batch size on the device's stream."""

    def close(self) -> None:
        """Free the engine."""


class GpuRunner:
    """Runs an engine at a few fixed batch sizes, padding smaller batches and splitting larger ones."""

    def __init__(
        self,
        device: Device,
        engine: Engine,
        inputs: Mapping[str, Array],
        outputs: Mapping[str, Array],
        batches: Sequence[int],
    ) -> None:
        """`inputs` and `outputs` are examples, for their names, types and shapes. The runner closes the device."""
        self._device, self._engine, self.outputs = device, engine, list(outputs)
        self._launchers: list[Callable[[], Any]] = []
        self._is_inherited = False
        self.replays = True
        """Whether every batch size runs as a CUDA graph."""
        with device:
            self._inputs = {name: device.buffer(max(batches), array) for name, array in inputs.items()}
            self._outputs = {name: device.buffer(max(batches), array) for name, array in outputs.items()}
            for batch in batches:
                self._launchers += [self._prepare(batch)] * (batch - len(self._launchers))
        forks.watch(self)

    def after_fork(self) -> None:
        """The GPU's state is the parent's, so the child may neither use it nor free it."""
        forks.abandon(self._engine)
        self._launchers, self._is_inherited = [], True

    def _prepare(self, batch: int) -> Callable[[], Any]:
        device, enqueue = self._device, self._engine.bind(batch, self._inputs, self._outputs)

        def work() -> None:
            for buffer in self._inputs.values():
                device.upload(buffer, batch)
            enqueue()
            for buffer in self._outputs.values():
                device.download(buffer, batch)

        for _ in range(3):  # engines choose kernels and allocate during their first runs
            work()
            device.wait()
        launch = device.record(work)
        if launch is None:
            self.replays = False
            _log.info("This graph cannot be replayed as a CUDA graph, so it is queued step by step")
        return launch or work

    def __call__(self, *inputs: Array) -> dict[str, Array]:
        if self._is_inherited:
            raise BackendError(AFTER_FORK)
        count = len(inputs[0])
        if count > len(self._launchers):
            return in_chunks(self, inputs, len(self._launchers))
        for buffer, array in zip(self._inputs.values(), inputs, strict=True):
            buffer.host[:count] = array
        with self._device as device:
            self._launchers[count - 1]()
            device.wait()
        return {name: buffer.host[:count].copy() for name, buffer in self._outputs.items()}

    def close(self) -> None:
        if self._launchers:
            self._launchers, self._inputs, self._outputs = [], {}, {}
            with self._device:
                self._engine.close()
            self._device.close()
