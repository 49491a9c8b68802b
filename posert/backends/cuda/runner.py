"""The loop that both GPU backends share: fill pinned buffers, replay a CUDA graph, read the results."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from posert.arrays import Array
from posert.backends import forks
from posert.backends.cuda.device import Buffer, Device
from posert.backends.runner import in_chunks

FRAME = "frame_words"
"""The one input that has no batch: a whole frame's bytes as (1, words) int32, of any length."""
MOST_FRAME_WORDS = 2**28

_log = logging.getLogger(__name__)


class Engine(Protocol):
    """A graph on a device."""

    def bind(self, batch: int, inputs: Mapping[str, Buffer], outputs: Mapping[str, Buffer]) -> Callable[[], None]:
        """Return a function that queues one run of this batch size on the device's stream.

        It ends any earlier binding of that size.
        """

    def close(self) -> None:
        """Free the engine."""


def in_full_batches(
    run: Callable[[Array], Mapping[str, Array]], count: int, batch: int
) -> tuple[dict[str, Array], Array]:
    """Run `count` examples by their numbers, repeating some to fill each batch. Returns results and numbers."""
    rows = np.arange(-(-count // batch) * batch) % count
    parts = [run(part) for part in rows.reshape(-1, batch)]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}, rows


class Replayer:
    """Runs some work at a few fixed batch sizes, padding smaller batches and splitting larger ones."""

    def __init__(
        self,
        device: Device,
        bind: Callable[[int], Callable[[], None]],
        inputs: Mapping[str, Buffer],
        outputs: Mapping[str, Buffer],
        batches: Sequence[int],
    ) -> None:
        """`bind` returns what queues the work for a batch size. `inputs` go up before it, and `outputs` come down."""
        self.device, self._bind, self.batches = device, bind, batches
        self.input_buffers, self.output_buffers, self.outputs = inputs, outputs, list(outputs)
        self._launchers: list[Callable[[], Any]] = []
        self.replays = True
        """Whether every batch size runs as a CUDA graph."""

    def unbind(self) -> None:
        """Forget the CUDA graphs, whose addresses no longer hold. The next call captures new ones."""
        self._launchers = []

    def _prepare(self, batch: int) -> Callable[[], Any]:
        device, enqueue = self.device, self._bind(batch)

        def work() -> None:
            for buffer in self.input_buffers.values():
                device.upload(buffer, batch)
            enqueue()
            for buffer in self.output_buffers.values():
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
        count = len(inputs[0])
        if count > self.batches[-1]:
            return in_chunks(self, inputs, self.batches[-1])
        with self.device as device:
            if not self._launchers:
                launchers: list[Callable[[], Any]] = []
                for batch in self.batches:
                    launchers += [self._prepare(batch)] * (batch - len(launchers))
                self._launchers = launchers
            for buffer, array in zip(self.input_buffers.values(), inputs, strict=True):
                buffer.host[:count] = array
            self._launchers[count - 1]()
            device.wait()
        return {name: buffer.host[:count].copy() for name, buffer in self.output_buffers.items()}


class GpuRunner(Replayer):
    """Runs one engine."""

    def __init__(
        self,
        device: Device,
        engine: Engine,
        inputs: Mapping[str, Array],
        outputs: Mapping[str, Array],
        batches: Sequence[int],
    ) -> None:
        """`inputs` and `outputs` are examples, for their names, types and shapes. The runner closes the device."""
        with device:
            ins, outs = (
                {name: device.buffer(1 if name == FRAME else max(batches), array) for name, array in examples.items()}
                for examples in (inputs, outputs)
            )
        super().__init__(device, lambda batch: engine.bind(batch, ins, outs), ins, outs, batches)
        self.engine, self._is_owner = engine, True
        forks.watch(self)

    def after_fork(self) -> None:
        """The engine is the parent's."""
        forks.abandon(self.engine)
        self._is_owner = False

    def close(self) -> None:
        if self._is_owner:
            self._launchers, self.input_buffers, self.output_buffers, self._is_owner = [], {}, {}, False
            with self.device:
                self.engine.close()
            self.device.close()
