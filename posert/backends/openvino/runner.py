"""Running a network that OpenVINO compiled for one row, on batches of any size."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any

import numpy as np

from posert.arrays import Array
from posert.backends import forks
from posert.backends.runner import Runner, in_chunks
from posert.errors import BackendError

_CHUNK = 32
_SMALL_PX = 100 * 100  # a network on fewer pixels is too quick for its layers to be shared out well among cores
# A second copy of a small network is loaded once start-up is over. A count says when it takes over, not a clock, so
# that every run computes alike.
_LOAD_AT_BATCH, _SPREAD_FROM_BATCH = 8, 24

_loading: set[Future[Any]] = set()
if hasattr(os, "register_at_fork"):  # a child must not inherit the locks that a loader holds
    os.register_at_fork(before=lambda: wait(_loading.copy()))


@contextmanager
def errors(action: str) -> Iterator[None]:
    """Turn OpenVINO's errors, which share no base class, into ours."""
    try:
        yield
    except Exception as error:
        raise BackendError(f"OpenVINO cannot {action} the graph: {str(error).strip()}") from error


class _Request:
    """One row on its way through a compiled network, with views of its buffers."""

    def __init__(self, network: Any) -> None:
        self.native = network.create_infer_request()
        self.names = [output.any_name for output in network.outputs]
        self._inputs = [tensor.data for tensor in self.native.input_tensors]
        self._outputs = [tensor.data for tensor in self.native.output_tensors]

    def empty_results(self, count: int) -> list[Array]:
        return [np.empty((count, *output.shape[1:]), output.dtype) for output in self._outputs]

    def fill(self, inputs: Sequence[Array], row: int) -> None:
        for buffer, array in zip(self._inputs, inputs, strict=True):
            buffer[0] = array[row]

    def read(self, results: Sequence[Array], row: int) -> None:
        for buffer, array in zip(self._outputs, results, strict=True):
            array[row] = buffer[0]


def _start_loading(load: Callable[[int], Any], streams: int, count: int) -> Future[list[_Request]]:
    """Load on a thread, so that a model's networks start side by side."""

    def requests() -> list[_Request]:
        network = load(streams)
        return [_Request(network) for _ in range(count)]

    loader = ThreadPoolExecutor(1)
    _loading.add(future := loader.submit(requests))
    future.add_done_callback(_loading.discard)
    loader.shutdown(wait=False)
    return future


class OpenVinoRunner:
    """Runs a batch row by row: on all threads together, or for a small network with a row on each.

    `load` takes a number of streams, and returns the compiled network. A forked child runs on `stand_in()`.
    """

    def __init__(self, load: Callable[[int], Any], threads: int, stand_in: Callable[[], Runner]) -> None:
        self._load, self._threads, self._new_stand_in = load, threads, stand_in
        self._together: Future[list[_Request]] | None = _start_loading(load, 1, 1)
        self._apart: Future[list[_Request]] | None = None
        self._stand_in: Runner | None = None
        self._batches = 0
        forks.watch(self)

    @property
    def outputs(self) -> list[str]:
        if self._together is None:
            return self._inherited().outputs
        with errors("load"):
            return self._together.result()[0].names

    def after_fork(self) -> None:
        """OpenVINO's threads stayed in the parent, and a child cannot start others."""
        forks.abandon((self._together, self._apart))
        self._together = self._apart = None

    def _inherited(self) -> Runner:
        self._stand_in = self._stand_in or self._new_stand_in()
        return self._stand_in

    def __call__(self, *inputs: Array) -> dict[str, Array]:
        if self._together is None:
            return self._inherited()(*inputs)
        if (count := len(inputs[0])) > _CHUNK:
            return in_chunks(self, inputs, _CHUNK)
        with errors("run"):
            (together,), is_small = self._together.result(), inputs[0].shape[1] * inputs[0].shape[2] < _SMALL_PX
            results = together.empty_results(count)
            apart = self._requests_for(count) if is_small and min(count, self._threads) > 1 else []
            try:
                for row, request in enumerate(apart):
                    request.fill(inputs, row)
                    request.native.start_async()
            finally:
                for request in reversed(apart):
                    request.native.wait()
            for row, request in enumerate(apart):
                request.read(results, row)
            for row in range(len(apart), count):
                together.fill(inputs, row)
                together.native.infer(share_outputs=True)
                together.read(results, row)
        return dict(zip(together.names, results, strict=True))

    def _requests_for(self, count: int) -> list[_Request]:
        """Return a request for each row that gets a thread to itself. One row left over is quicker on all threads."""
        self._batches += 1
        if self._batches == _LOAD_AT_BATCH:
            self._apart = _start_loading(self._load, self._threads, _CHUNK)
        if self._apart is None or self._batches < _SPREAD_FROM_BATCH:
            return []
        return self._apart.result()[: count - (count % self._threads == 1)]

    def close(self) -> None:
        wait([each for each in (self._together, self._apart) if each])
        if self._stand_in:
            self._stand_in.close()
        self._together = self._apart = None
