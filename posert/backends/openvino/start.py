"""Starting OpenVINO. It runs the graph that the gate judged for `cpu`, with the same integer arithmetic."""

import io
import logging
import os
import platform
import sys
from collections.abc import Sequence
from contextlib import closing
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from posert.arrays import Array
from posert.backends import forks
from posert.backends.machine import default_threads, processor_facts
from posert.backends.openvino.runner import OpenVinoRunner, errors
from posert.backends.runner import NetworkSpec, Runner
from posert.backends.table import BACKENDS, AbsentError
from posert.cache import CacheEntry
from posert.errors import BackendError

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

    with errors("load"):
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
    from posert.graphs.int8 import unsigned_for_cpu
    from posert.graphs.variants import for_cpu

    graph = as_convolutions(unsigned_for_cpu(stored)) if precision == "int8" else for_cpu(stored, precision)
    core = _library()[0]
    network = core.read_model(graph)
    for output, value in zip(network.outputs, Editor(graph).graph.output, strict=True):
        output.tensor.set_names({value.name})  # it may also carry the names of tensors that were merged into it
    network.reshape({index: [1, *array.shape[1:]] for index, array in enumerate(examples)})
    return bytes(core.compile_model(network, "CPU", _settings(threads, 1)).export_model().getvalue())
