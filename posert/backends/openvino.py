"""OpenVINO on an x86 CPU. It runs the graph that the gate judged for `cpu`, with the same integer arithmetic."""

import io
import logging
import os
import platform
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from posert.arrays import Array
from posert.backends import forks
from posert.backends.machine import default_threads, processor_facts
from posert.backends.runner import NetworkSpec, Runner, in_chunks
from posert.backends.table import BACKENDS, AbsentError
from posert.cache import CacheEntry
from posert.errors import BackendError

_CHUNK = 32
_SMALL_PX = 100 * 100  # a network on fewer pixels is too quick for its layers to be shared out well among cores
# A second copy of a network is loaded in the background, once start-up is over. A count says when it takes over, not a
# clock, so that every run computes alike.
_LOAD_AT_BATCH, _SPREAD_FROM_BATCH = 8, 24
_CONVERTER = "openvino.tools.ovc"

_log = logging.getLogger(__name__)


@cache
def _library() -> tuple[Any, int]:
    """Return OpenVINO's core, and the process that it belongs to."""
    if platform.machine() not in ("x86_64", "AMD64"):
        raise AbsentError("It is for x86-64 processors.")
    if find_spec("openvino") is None:
        raise AbsentError('OpenVINO is not installed. In the posert folder, run: pip install ".[openvino]"')
    # Its model converter reports to Intel as it is imported, and OpenVINO does without one that fails to import.
    is_blocked = sys.modules.setdefault(_CONVERTER, None) is None  # type: ignore[arg-type]
    try:
        core = import_module("openvino").Core()
    except (ImportError, AttributeError, RuntimeError) as error:
        raise BackendError(f"OpenVINO is installed, but does not start: {error}. Reinstall it.") from error
    finally:
        if is_blocked:
            del sys.modules[_CONVERTER]
    forks.abandon(core)
    return core, os.getpid()


def describe() -> str:
    """Return the library and its version."""
    if _library()[1] != os.getpid():
        raise AbsentError("Its threads stayed in the process that this one was forked from. Start workers with spawn.")
    return f"OpenVINO {import_module('openvino').__version__}"


def start(spec: NetworkSpec, precision: str, *, retry: bool) -> Runner:
    """Start a network. It is compiled and checked against ONNX Runtime once, and then cached."""
    on_onnx_runtime = partial(_on_onnx_runtime, spec, precision)
    if spec.name == "auxiliary":  # an outside detector or the search, whose shapes may vary from call to call
        return on_onnx_runtime()
    core, facts, threads = _library()[0], processor_facts(), spec.threads or default_threads()
    processor = core.get_property("CPU", "FULL_DEVICE_NAME"), facts.get("flags")
    entry = CacheEntry(spec.graphs[precision], describe(), processor, precision)

    def started(compiled: bytes) -> Runner:
        def load(streams: int) -> Any:
            return core.import_model(io.BytesIO(compiled), "CPU", _settings(threads, streams))

        return OpenVinoRunner(load, threads, on_onnx_runtime)

    with _errors("load"):
        if cached := entry.read("openvino"):
            return started(cached)
        examples = spec.examples()
        runner = started(compiled := _compiled(spec.graphs[precision], precision, examples, threads))
    with closing(on_onnx_runtime()) as reference:
        agreement = spec.compare(runner(*examples), reference(*examples), precision)
    _log.debug("%s %s on OpenVINO, against ONNX Runtime: %s", spec.name, precision, agreement)
    entry.write("openvino", compiled)
    return runner


def _on_onnx_runtime(spec: NetworkSpec, precision: str) -> Runner:
    return BACKENDS["cpu"].load().start(spec, precision, retry=False)


def _settings(threads: int, streams: int) -> dict[str, object]:
    return {
        "INFERENCE_NUM_THREADS": threads,
        "NUM_STREAMS": streams,
        "ENABLE_CPU_PINNING": False,  # or two estimators would take the same cores
        # Precision lives in the graph. Left to itself, OpenVINO lowers it where the processor has BF16 or VNNI.
        "INFERENCE_PRECISION_HINT": "f32",
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
    }


def _compiled(stored: bytes, precision: str, examples: Sequence[Array], threads: int) -> bytes:
    """Compile for one row. Fixed shapes are OpenVINO's fast path, and each further batch size would compile again."""
    from posert.graphs.convolutions import as_convolutions
    from posert.graphs.editor import Editor
    from posert.graphs.variants import for_cpu

    core, graph = _library()[0], for_cpu(stored, precision)
    network = core.read_model(as_convolutions(graph) if precision == "int8" else graph)
    for output, value in zip(network.outputs, Editor(graph).graph.output, strict=True):
        output.tensor.set_names({value.name})  # it may also carry the names of tensors that were merged into it
    network.reshape({index: [1, *array.shape[1:]] for index, array in enumerate(examples)})
    return bytes(core.compile_model(network, "CPU", _settings(threads, 1)).export_model().getvalue())


@contextmanager
def _errors(action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # its errors share no base class
        raise BackendError(f"OpenVINO cannot {action} the graph: {str(error).strip()}") from error


class _Request:
    """One row on its way through a compiled network, with views of its buffers."""

    def __init__(self, network: Any) -> None:
        self.native = network.create_infer_request()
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


class OpenVinoRunner:
    """Runs a batch row by row: on all threads together, or for a small network with a row on each.

    `load` takes a number of streams, and returns the compiled network. A forked child runs on `stand_in()`.
    """

    def __init__(self, load: Callable[[int], Any], threads: int, stand_in: Callable[[], Runner]) -> None:
        network = load(1)
        self.outputs = [output.any_name for output in network.outputs]
        self._load, self._threads, self._new_stand_in = load, threads, stand_in
        self._together: _Request | None = _Request(network)
        self._apart: Future[list[_Request]] | None = None
        self._stand_in: Runner | None = None
        self._spreads = threads > 1 and np.prod(list(network.input(0).shape)[1:3]) < _SMALL_PX
        self._batches = 0
        forks.watch(self)

    def after_fork(self) -> None:
        """OpenVINO's threads stayed in the parent, and a child cannot start others."""
        forks.abandon((self._together, self._apart))
        self._together = self._apart = None

    def __call__(self, *inputs: Array) -> dict[str, Array]:
        count, together = len(inputs[0]), self._together
        if together is None:
            self._stand_in = self._stand_in or self._new_stand_in()
            return self._stand_in(*inputs)
        if count > _CHUNK:
            return in_chunks(self, inputs, _CHUNK)
        with _errors("run"):
            results = together.empty_results(count)
            apart = self._requests_for(count) if self._spreads and count > 1 else []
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
        return dict(zip(self.outputs, results, strict=True))

    def _requests_for(self, count: int) -> list[_Request]:
        """Return a request for each row that gets a thread to itself. One row left over is quicker on all threads."""
        self._batches += 1
        if self._batches == _LOAD_AT_BATCH:
            loader = ThreadPoolExecutor(1)
            self._apart = loader.submit(_requests, self._load, self._threads)
            loader.shutdown(wait=False)
        if self._apart is None or self._batches < _SPREAD_FROM_BATCH:
            return []
        return self._apart.result()[: count - (count % self._threads == 1)]

    def close(self) -> None:
        if self._apart:
            self._apart.exception()  # waits for the loader
        if self._stand_in:
            self._stand_in.close()
        self._together = self._apart = None


def _requests(load: Callable[[int], Any], streams: int) -> list[_Request]:
    network = load(streams)
    return [_Request(network) for _ in range(_CHUNK)]
