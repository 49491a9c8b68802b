"""Choosing a backend and a precision, and falling back loudly."""

import logging
from importlib.util import find_spec
from typing import NamedTuple

from posert.errors import BackendError
from posert.runtime.backends import graphs
from posert.runtime.backends.cpu import CpuRunner
from posert.runtime.backends.runner import Job, Runner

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
    from posert.runtime.backends import cuda, onnx_cuda, tensorrt

    device = cuda.Device()
    device.close()
    return f"{(tensorrt if backend == 'tensorrt' else onnx_cuda).version()} on {device.name}"


def choose(job: Job, backend: str, precision: str) -> Chosen:
    """Start the fastest allowed combination that works. What was asked for by name is never swapped."""
    failures: list[str] = []
    automatic = list(_FASTEST_FIRST) if find_spec("cuda") else ["cpu"]
    for name in automatic if backend == "auto" else [backend]:
        try:
            platform = describe(name)
        except BackendError as error:
            if backend != "auto":
                raise BackendError(f"The {name} backend cannot run here. {error}") from error
            _log.debug("No %s backend: %s", name, error)
            continue
        for kind in (
            [each for each in _FASTEST_FIRST[name] if each in job.graphs] if precision == "auto" else [precision]
        ):
            if failures:
                _log.warning("%s. Falling back to %s %s.", failures[-1].rstrip("."), name, kind)
            try:
                if name == "cpu":
                    return Chosen(CpuRunner(graphs.variant(job.graphs[kind], name, kind), job.threads), name, kind)
                from posert.runtime.backends.gpu_start import start_on_gpu

                return Chosen(
                    start_on_gpu(job, name, kind, platform, retry="auto" not in (backend, precision)), name, kind
                )
            except BackendError as error:
                failures.append(f"The {job.name} network failed on {name} {kind}: {error}")
    raise BackendError(failures[-1])
