"""ONNX Runtime on the CPU."""

from typing import Any

from posert.arrays import Array
from posert.backends import forks
from posert.backends.machine import allowed_cores, default_threads
from posert.backends.onnx_library import onnxruntime
from posert.backends.runner import NetworkSpec, Runner, in_chunks
from posert.cache import CacheEntry
from posert.errors import BackendError

_CHUNK = 32


def describe() -> str:
    """Return the library and its version."""
    return f"ONNX Runtime {onnxruntime.__version__}"


def start(spec: NetworkSpec, precision: str, *, retry: bool) -> Runner:
    """Start a network. A derived graph is cached, since importing onnx to make it takes most of a second."""
    stored = spec.graphs[precision]

    def derive() -> bytes:
        from posert.graphs.variants import for_cpu

        return for_cpu(stored, precision)

    graph = stored if precision == "fp32" else CacheEntry(stored, "cpu", precision).remembered("onnx", derive)
    return CpuRunner(graph, spec.threads)


def session_options() -> Any:
    """Return options that keep ONNX Runtime quiet, and its threads asleep between calls."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def usable_cores() -> int:
    """Count the cores that this process can keep busy."""
    return allowed_cores()


class CpuRunner:
    """Runs a graph. `literal` computes Q/DQ nodes in floating point, as written, instead of fusing them."""

    def __init__(self, graph: bytes, threads: int | None = None, *, literal: bool = False) -> None:
        self._graph, self._threads, self._literal = graph, threads, literal
        self._session: Any = self._new_session()
        self.inputs = [value.name for value in self._session.get_inputs()]
        self.outputs = [value.name for value in self._session.get_outputs()]
        forks.watch(self)

    def _new_session(self) -> Any:
        options = session_options()
        options.intra_op_num_threads = self._threads or default_threads()
        options.add_session_config_entry("session.disable_quant_qdq", str(int(self._literal)))
        try:
            return onnxruntime.InferenceSession(self._graph, options, ["CPUExecutionProvider"])
        except Exception as error:  # its errors share no base class
            raise BackendError(f"ONNX Runtime cannot load the graph: {error}") from error

    def after_fork(self) -> None:
        """The session's threads stayed in the parent, so the child's first call makes its own."""
        forks.abandon(self._session)
        self._session = None

    def __call__(self, *inputs: Array) -> dict[str, Array]:
        if len(inputs[0]) > _CHUNK:
            return in_chunks(self, inputs, _CHUNK)
        if self._session is None:
            self._session = self._new_session()
        try:
            results = self._session.run(self.outputs, dict(zip(self.inputs, inputs, strict=True)))
        except Exception as error:
            raise BackendError(f"ONNX Runtime cannot run the graph: {error}") from error
        return dict(zip(self.outputs, results, strict=True))

    def close(self) -> None:
        self._session, self._graph = None, b""
