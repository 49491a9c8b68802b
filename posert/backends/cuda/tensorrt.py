"""TensorRT 10.3 to 11.x, and TensorRT-RTX. Engines are strongly typed: precision lives in the graph."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib import import_module
from typing import Any

from posert.backends.cuda.device import Buffer, Device
from posert.errors import BackendError

_OLDEST = (10, 3)

_log = logging.getLogger(__name__)


def library() -> Any:
    """Import TensorRT, or else TensorRT-RTX."""
    for name in ("tensorrt", "tensorrt_rtx"):
        try:
            trt = import_module(name)
        except (ImportError, OSError):
            continue
        if name == "tensorrt" and tuple(map(int, trt.__version__.split(".")[:2])) < _OLDEST:
            raise BackendError(f"TensorRT {trt.__version__} is too old. posert needs 10.3 (JetPack 6.1) or later.")
        return trt
    raise BackendError("TensorRT is not installed. Install the tensorrt or rtx extra; on a Jetson, use JetPack's.")


def version() -> str:
    """Return the library's name and version."""
    trt = library()
    return f"{trt.__name__} {trt.__version__}"


@cache
def _logger(trt: Any) -> Any:
    """Return the one logger, which must outlive every builder, runtime and engine."""
    return trt.Logger(trt.Logger.ERROR)


def _progress(trt: Any, bar: Any) -> Any:
    class Progress(trt.IProgressMonitor):  # type: ignore[misc]
        def phase_start(self, phase_name: str, parent_phase: str, num_steps: int) -> None:
            bar.set_description_str(phase_name)

        def step_complete(self, phase_name: str, step: int) -> bool:
            bar.update()
            return True

        def phase_finish(self, phase_name: str) -> None:
            bar.refresh()

    return Progress()


def build_plan(trt: Any, graph: bytes, batches: Sequence[int], configure: Callable[[Any], None] | None = None) -> bytes:
    """Build a serialised engine, with one optimisation profile per batch size."""
    from tqdm import tqdm

    builder = trt.Builder(_logger(trt))
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, _logger(trt))
    if not parser.parse(graph):
        errors = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise BackendError(f"TensorRT cannot parse the graph: {errors}")
    config = builder.create_builder_config()
    for batch in batches:
        profile = builder.create_optimization_profile()
        for tensor in map(network.get_input, range(network.num_inputs)):
            shape = (batch, *tuple(tensor.shape)[1:])
            profile.set_shape(tensor.name, shape, shape, shape)
        config.add_optimization_profile(profile)
    if configure is not None:
        configure(config)
    with tqdm(
        bar_format="{elapsed} {desc}", leave=False, disable=None if _log.isEnabledFor(logging.INFO) else True
    ) as bar:
        config.progress_monitor = monitor = _progress(trt, bar)
        plan = builder.build_serialized_network(network, config)
        del monitor  # TensorRT holds no reference to it
    if plan is None:
        raise BackendError("TensorRT failed to build an engine; its own messages above say why.")
    return bytes(plan)


class TensorRtEngine:
    """One execution context per batch size, since a CUDA graph freezes shapes and addresses."""

    def __init__(self, trt: Any, plan: bytes, device: Device, batches: Sequence[int]) -> None:
        self._device, self._batches = device, batches
        self._contexts: dict[int, Any] = {}
        self._runtime = trt.Runtime(_logger(trt))
        self._engine = self._runtime.deserialize_cuda_engine(plan)
        if self._engine is None:
            raise BackendError("TensorRT cannot load the engine on this GPU.")

    def bind(self, batch: int, inputs: Mapping[str, Buffer], outputs: Mapping[str, Buffer]) -> Callable[[], None]:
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
