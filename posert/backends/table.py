"""The backends, fastest first. To add one, write its module and give it a row here."""

from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple, Protocol, cast

from posert.errors import BackendError

if TYPE_CHECKING:
    from posert.backends.runner import NetworkSpec, Runner


class AbsentError(BackendError):
    """A backend's library or device is not on this machine. Any other `BackendError` is a fault to mend."""


class BackendModule(Protocol):
    """What a backend's module defines."""

    def describe(self) -> str:
        """Return the library and the device, or raise to say why the backend cannot run here."""

    def start(self, spec: "NetworkSpec", precision: str, *, retry: bool) -> "Runner":
        """Start a network, or raise. With `retry`, try even if it has kept failing."""


class Backend(NamedTuple):
    """A row of the table."""

    module: str
    precisions: tuple[str, ...]
    """What `auto` tries, fastest first."""
    on_gpu: bool

    def load(self) -> BackendModule:
        """Import the module. Commands read the table as they start, so nothing heavy is imported sooner."""
        return cast(BackendModule, import_module(self.module))


BACKENDS = {
    "tensorrt": Backend("posert.backends.cuda.tensorrt", ("int8", "fp16", "fp32"), on_gpu=True),
    "cuda": Backend("posert.backends.cuda.onnx_runtime", ("fp16", "fp32"), on_gpu=True),
    "openvino": Backend("posert.backends.openvino.start", ("int8", "fp32"), on_gpu=False),
    "cpu": Backend("posert.backends.cpu", ("int8", "fp32"), on_gpu=False),
}
BACKEND_NAMES = ("auto", *BACKENDS)
PRECISIONS = ("auto", "fp32", "fp16", "int8")
