"""Loading or building a GPU engine, and checking it. Only an engine that passed is cached; so is a failure."""

import logging
from collections.abc import Callable, Mapping
from contextlib import ExitStack

import numpy as np

from posert.arrays import Array
from posert.backends.cpu import CpuRunner
from posert.backends.cuda import tensorrt
from posert.backends.cuda.device import Device
from posert.backends.cuda.onnx_runtime import OnnxCudaEngine
from posert.backends.cuda.runner import Engine, GpuRunner
from posert.backends.runner import NetworkSpec, Runner
from posert.backends.self_check import check_outputs
from posert.cache import CacheEntry
from posert.errors import BackendError
from posert.graphs.variants import variant

_log = logging.getLogger(__name__)


def start_on_gpu(spec: NetworkSpec, backend: str, precision: str, platform: str, *, retry: bool) -> Runner:
    """Start a network, or raise. Without `retry`, a remembered failure is raised at once."""
    cache_entry = CacheEntry(spec.graphs[precision], precision, platform, tuple(spec.batches))
    with cache_entry.locked():
        if not retry and (past_failure := cache_entry.read("failed")):
            raise BackendError(f"{past_failure.decode()} (remembered; name the backend and the precision to try again)")
        reference, examples = CpuRunner(spec.graphs[precision], spec.threads, literal=True), spec.examples()
        inputs, expected = dict(zip(reference.inputs, examples, strict=True)), reference(*examples)
        reference.close()

        def checked(load: Callable[[Device], Engine]) -> Runner:
            return _checked_runner(load, spec, inputs, expected, precision)

        try:
            if backend == "tensorrt":
                runner = _start_tensorrt(spec, precision, cache_entry, checked)
            else:
                runner = checked(lambda gpu: OnnxCudaEngine(variant(spec.graphs[precision], backend, precision), gpu))
        except (BackendError, RuntimeError, TypeError) as error:  # TensorRT's bindings raise the last two
            if not any(passing in str(error).lower() for passing in ("memory", "missing")):
                cache_entry.write("failed", str(error).encode())
            raise BackendError(str(error)) from error
        cache_entry.write("failed", None)
        return runner


def _start_tensorrt(
    spec: NetworkSpec, precision: str, cache_entry: CacheEntry, checked: Callable[[Callable[[Device], Engine]], Runner]
) -> Runner:
    trt, plan = tensorrt.library(), cache_entry.read("engine")

    def load(device: Device) -> Engine:
        nonlocal plan
        plan = plan or tensorrt.build_plan(trt, variant(spec.graphs[precision], "tensorrt", precision), spec.batches)
        return tensorrt.TensorRtEngine(trt, plan, device, spec.batches)

    if plan is not None:
        try:
            return checked(load)
        except BackendError as error:
            _log.warning("The cached %s engine is stale: %s", spec.name, error)
            plan = None
    _log.warning("Building the %s %s engine. This can take minutes, and happens once.", spec.name, precision)
    runner = checked(load)
    cache_entry.write("engine", plan, logging.WARNING)
    return runner


def _checked_runner(
    load: Callable[[Device], Engine],
    spec: NetworkSpec,
    inputs: Mapping[str, Array],
    expected: Mapping[str, Array],
    precision: str,
) -> Runner:
    with ExitStack() as undo:
        device = Device()
        undo.callback(device.close)
        with device:
            engine = load(device)
        undo.callback(engine.close)
        runner = GpuRunner(device, engine, inputs, expected, spec.batches)
        for batch in spec.batches:
            rows = np.arange(batch) % len(next(iter(inputs.values())))
            found = runner(*(array[rows] for array in inputs.values()))
            check_outputs(found, {name: array[rows] for name, array in expected.items()}, precision)
        undo.pop_all()
        return runner
