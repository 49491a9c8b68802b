"""TensorRT 10.3 to 11.x, and TensorRT-RTX. Engines are strongly typed: precision lives in the graph."""

import logging
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any

from posert.backends.cuda.device import Buffer, Device, device_name
from posert.backends.cuda.start import Attempt
from posert.backends.cuda.tensorrt_builder import build_plan, collected_log, logger
from posert.backends.machine import is_jetson
from posert.backends.runner import NetworkSpec, Runner
from posert.backends.table import AbsentError
from posert.cache import CacheEntry
from posert.errors import BackendError

_OLDEST = (10, 3)

_log = logging.getLogger(__name__)


def library() -> Any:
    """Import TensorRT, or else TensorRT-RTX. If one is there and cannot be used, the error says why."""
    faults = []
    for name in ("tensorrt", "tensorrt_rtx"):
        try:
            trt = import_module(name)
            version = tuple(map(int, trt.__version__.split(".")[:2]))
        except Exception as error:  # its loader raises several types
            if not (isinstance(error, ModuleNotFoundError) and error.name == name):
                faults.append(f"{name} is installed, but does not import: {error}. {_import_cure(str(error))}")
            continue
        if name == "tensorrt_rtx" or version >= _OLDEST:
            return trt
        faults.append(f"TensorRT {trt.__version__} is too old. Upgrade to 10.3 (JetPack 6.1) or later.")
    if faults:
        raise BackendError(faults[0])
    if is_jetson():
        raise BackendError(
            "This Python cannot see JetPack's TensorRT. Run sudo apt install nvidia-jetpack, "
            "and make the venv with the system's python3 and --system-site-packages."
        )
    raise AbsentError("TensorRT is not installed. Install the tensorrt or rtx extra.")


def _import_cure(cause: str) -> str:
    if "nvdla" in cause or "cudla" in cause:
        return (
            "On JetPack 6, run sudo apt install nvidia-jetpack nvidia-l4t-dla-compiler, then sudo ldconfig. "
            "A container needs --runtime nvidia, and an image made for the board's JetPack."
        )
    if is_jetson():
        return "Remove any copy of it that pip installed, and run sudo apt install nvidia-jetpack."
    return "Reinstall it, for the CUDA version that the driver supports."


def describe() -> str:
    """Return the library and the GPU, or raise to say why they cannot be used."""
    trt = library()
    return f"{trt.__name__} {trt.__version__} on {device_name()}"


def start(spec: NetworkSpec, precision: str, *, retry: bool) -> Runner:
    """Load a cached engine or build one. Only an engine that agrees with the CPU is cached."""
    trt, platform = library(), describe()
    attempt = Attempt(spec, precision, platform)
    with attempt.recorded(retry=retry):
        try:
            if plan := attempt.cache.read("engine"):
                try:
                    return attempt.checked_runner(lambda device: TensorRtEngine(trt, plan, device, spec.batches))
                except BackendError as error:
                    _log.warning("The cached %s engine is stale: %s", spec.name, error)
            return _built(trt, attempt, CacheEntry(b"", platform))
        finally:
            build_log = (attempt.cache.read("log") or b"").decode()
            _log.debug("The build log of the %s %s engine:\n%s", spec.name, precision, build_log)


def _built(trt: Any, attempt: Attempt, shared_cache: CacheEntry) -> Runner:
    from posert.graphs.variants import for_tensorrt

    spec, precision = attempt.spec, attempt.precision
    _log.warning("Building the %s %s engine. This can take minutes, and happens once.", spec.name, precision)
    graph, plan, timings = for_tensorrt(spec.graphs[precision], precision), b"", bytearray()
    timings += shared_cache.read("timings") or b""

    def load(device: Device) -> TensorRtEngine:
        nonlocal plan
        with collected_log() as lines:
            try:
                plan = build_plan(trt, graph, spec.batches, timings=timings)
            finally:
                attempt.cache.write("log", "\n".join(lines).encode())
        return TensorRtEngine(trt, plan, device, spec.batches)

    runner = attempt.checked_runner(load)
    attempt.cache.write("engine", plan, logging.WARNING)
    shared_cache.write("timings", bytes(timings))  # not sooner: they would choose a wrong engine's kernels again
    return runner


class TensorRtEngine:
    """One execution context per batch size, since a CUDA graph freezes shapes and addresses."""

    def __init__(self, trt: Any, plan: bytes, device: Device, batches: Sequence[int]) -> None:
        self._device, self._batches = device, batches
        self._contexts: dict[int, Any] = {}
        self._runtime = trt.Runtime(logger(trt))
        self._engine = self._runtime.deserialize_cuda_engine(plan)
        if self._engine is None:
            raise BackendError("TensorRT cannot load the engine on this GPU.")

    def bind(self, batch: int, inputs: Mapping[str, Buffer], outputs: Mapping[str, Buffer]) -> Callable[[], None]:
        self._contexts.pop(batch, None)  # first, to free its memory and its profile
        context = self._contexts[batch] = self._engine.create_execution_context()
        accepted = (
            context is not None
            and context.set_optimization_profile_async(self._batches.index(batch), self._device.stream)
            and all(context.set_input_shape(name, buffer.host[:batch].shape) for name, buffer in inputs.items())
            and all(
                context.set_tensor_address(name, each.device_address) for name, each in {**inputs, **outputs}.items()
            )
        )
        if not accepted:
            raise BackendError(f"TensorRT cannot set up a batch of {batch}. Is the GPU out of memory?")
        return lambda: self._enqueue(batch)

    def _enqueue(self, batch: int) -> None:
        if not self._contexts[batch].execute_async_v3(self._device.stream):
            raise BackendError("TensorRT failed to run the engine.")

    def close(self) -> None:
        self._contexts.clear()
        self._engine = None
        self._runtime = None
