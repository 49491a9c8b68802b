"""Choosing a backend and a precision, and falling back loudly."""

import logging
from collections.abc import Collection
from typing import NamedTuple

from posert.backends.cpu import CpuRunner
from posert.backends.runner import NetworkSpec, Runner
from posert.cache import CacheEntry
from posert.errors import BackendError

BACKENDS = ("auto", "tensorrt", "cuda", "cpu")
PRECISIONS = ("auto", "fp32", "fp16", "int8")
_FASTEST_FIRST = {"tensorrt": ("int8", "fp16", "fp32"), "cuda": ("fp16", "fp32"), "cpu": ("int8", "fp32")}

_log = logging.getLogger(__name__)


class Chosen(NamedTuple):
    """A started network."""

    runner: Runner
    backend: str
    precision: str


def describe(backend: str) -> str:
    """Return a backend's library and device, or raise to say why it cannot run here."""
    if backend == "cpu":
        from onnxruntime import __version__

        return f"ONNX Runtime {__version__}"
    from posert.backends.cuda import onnx_runtime, tensorrt
    from posert.backends.cuda.device import Device

    library, device = (tensorrt if backend == "tensorrt" else onnx_runtime).version(), Device()
    device.close()
    return f"{library} on {device.name}"


def usable(passed: Collection[str], backend: str, precision: str) -> list[tuple[str, str]]:
    """List the backends and precisions to try, fastest first. What was asked for by name is never swapped."""
    options = []
    for name in _FASTEST_FIRST if backend == "auto" else [backend]:
        try:
            describe(name)
        except BackendError as error:
            if backend != "auto":
                raise BackendError(f"The {name} backend cannot run here. {error}") from error
            continue
        kinds = [kind for kind in _FASTEST_FIRST[name] if kind in passed] if precision == "auto" else [precision]
        options += [(name, kind) for kind in kinds]
    return options


def choose(spec: NetworkSpec, backend: str, precision: str) -> Chosen:
    """Start the first usable combination that works."""
    failure = ""
    for name, kind in usable(spec.graphs, backend, precision):
        if failure:
            _log.warning("%s. Falling back to %s %s.", failure.rstrip("."), name, kind)
        try:
            if name == "cpu":
                return Chosen(CpuRunner(_for_cpu(spec.graphs[kind], kind), spec.threads), name, kind)
            from posert.backends.cuda.start import start_on_gpu

            runner = start_on_gpu(spec, name, kind, describe(name), retry="auto" not in (backend, precision))
            return Chosen(runner, name, kind)
        except BackendError as error:
            failure = f"The {spec.name} network failed on {name} {kind}: {error}"
    raise BackendError(failure)


def _for_cpu(graph: bytes, precision: str) -> bytes:
    def derive() -> bytes:
        from posert.graphs.variants import variant

        return variant(graph, "cpu", precision)

    return graph if precision == "fp32" else CacheEntry(graph, "cpu", precision).remembered("onnx", derive)
