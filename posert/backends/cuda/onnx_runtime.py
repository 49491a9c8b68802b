"""ONNX Runtime on CUDA.

Its own CUDA graphs are tied to one thread, so it only queues work on our stream, and we do the capturing.
"""

from collections.abc import Callable, Mapping
from typing import Any

from posert.backends.cpu import session_options
from posert.backends.cuda.device import Buffer, Device, device_name
from posert.backends.cuda.start import Attempt
from posert.backends.onnx_library import onnxruntime
from posert.backends.runner import NetworkSpec, Runner
from posert.backends.table import AbsentError
from posert.errors import BackendError

_PROVIDER = "CUDAExecutionProvider"


def describe() -> str:
    """Return the library and the GPU, or raise to say why they cannot be used."""
    if _PROVIDER not in onnxruntime.get_available_providers():
        raise AbsentError("ONNX Runtime has no CUDA provider. Uninstall onnxruntime and install onnxruntime-gpu.")
    return f"ONNX Runtime {onnxruntime.__version__} on {device_name()}"


def start(spec: NetworkSpec, precision: str, *, retry: bool) -> Runner:
    """Start a network, and check it against the CPU."""

    def derive() -> bytes:
        from posert.graphs.variants import for_onnx_cuda

        return for_onnx_cuda(spec.graphs[precision], precision)

    attempt = Attempt(spec, precision, describe())
    with attempt.recorded(retry=retry):
        graph = attempt.cache.remembered("onnx", derive)
        return attempt.checked_runner(lambda device: OnnxCudaEngine(graph, device))


class OnnxCudaEngine:
    """One session per batch size, so that all shape arithmetic is folded away before capture."""

    def __init__(self, graph: bytes, device: Device) -> None:
        self._graph, self._device = graph, device
        self._bound: dict[int, tuple[Any, Any]] = {}
        self._unsynchronised = onnxruntime.RunOptions()
        self._unsynchronised.add_run_config_entry("disable_synchronize_execution_providers", "1")
        if hasattr(onnxruntime, "preload_dlls"):
            onnxruntime.preload_dlls()

    def bind(self, batch: int, inputs: Mapping[str, Buffer], outputs: Mapping[str, Buffer]) -> Callable[[], None]:
        try:
            session = self._bound[batch][0] if batch in self._bound else self._new_session(batch)
            binding = session.io_binding()
            for attach, buffers in ((binding.bind_input, inputs), (binding.bind_output, outputs)):
                for name, buffer in buffers.items():
                    attach(name, "cuda", 0, buffer.host.dtype.type, buffer.host[:batch].shape, buffer.device_address)
        except Exception as error:  # its errors share no base class
            raise BackendError(f"ONNX Runtime cannot start on CUDA: {error}") from error
        self._bound[batch] = session, binding
        return lambda: self._enqueue(batch)

    def _new_session(self, batch: int) -> Any:
        options = session_options()
        options.intra_op_num_threads = 1
        options.add_free_dimension_override_by_name("batch", batch)
        cuda = {
            "user_compute_stream": str(self._device.stream),
            "prefer_nhwc": "1",
            "arena_extend_strategy": "kSameAsRequested",
        }
        session = onnxruntime.InferenceSession(self._graph, options, [(_PROVIDER, cuda)], enable_fallback=False)
        if _PROVIDER not in session.get_providers():  # it only warns, and would run on the CPU
            raise BackendError("its CUDA or cuDNN libraries are missing")
        return session

    def _enqueue(self, batch: int) -> None:
        session, binding = self._bound[batch]
        try:
            session.run_with_iobinding(binding, self._unsynchronised)
        except Exception as error:
            raise BackendError(f"ONNX Runtime failed on CUDA: {error}") from error

    def close(self) -> None:
        self._bound.clear()
