"""ONNX Runtime on the CPU."""

import os
from typing import Any

import onnxruntime

from posert.arrays import Array
from posert.backends.runner import in_chunks
from posert.errors import BackendError

_CHUNK = 32
_MOST_THREADS = 8  # small networks gain nothing from more, and the robot has other work


def session_options() -> Any:
    """Return options that keep ONNX Runtime quiet, and its threads asleep between calls."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def usable_cores() -> int:
    """Count the cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class CpuRunner:
    """Runs a graph. `literal` computes Q/DQ nodes in floating point, as written, instead of fusing them."""

    def __init__(self, graph: bytes, threads: int | None = None, *, literal: bool = False) -> None:
        options = session_options()
        options.intra_op_num_threads = threads or min(usable_cores(), _MOST_THREADS)
        options.add_session_config_entry("session.disable_quant_qdq", str(int(literal)))
        try:
            self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        except Exception as error:  # its errors share no base class
            raise BackendError(f"ONNX Runtime cannot load the graph: {error}") from error
        self.inputs = [value.name for value in self._session.get_inputs()]
        self.outputs = [value.name for value in self._session.get_outputs()]

    def __call__(self, *inputs: Array) -> dict[str, Array]:
        if len(inputs[0]) > _CHUNK:
            return in_chunks(self, inputs, _CHUNK)
        try:
            results = self._session.run(self.outputs, dict(zip(self.inputs, inputs, strict=True)))
        except Exception as error:
            raise BackendError(f"ONNX Runtime cannot run the graph: {error}") from error
        return dict(zip(self.outputs, results, strict=True))

    def close(self) -> None:
        self._session = None
