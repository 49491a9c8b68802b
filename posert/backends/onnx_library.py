"""Importing ONNX Runtime without ending the process, and without its telemetry."""

import os
import platform
import sys
from importlib import import_module
from typing import Any

from posert.backends.machine import CPUS, offline_cores
from posert.errors import BackendError

_MENDED_IN = (1, 27)
"""Older aarch64 wheels abort while cores are offline. Python 3.10, which JetPack 6 has, gets none newer than 1.23."""


def _refuse_if_it_would_abort() -> None:
    if platform.machine() != "aarch64" or not (cores := offline_cores()):
        return
    from importlib import metadata

    wheel = next(iter(metadata.distributions(name="onnxruntime")), None)
    if wheel and tuple(map(int, wheel.version.split(".")[:2])) < _MENDED_IN:
        cure = (
            "Choose a power mode that uses every core (sudo nvpmodel -m MODE). Or keep this one, and hide the idle "
            f"cores until the next boot: sudo mount --bind {CPUS}/online {CPUS}/present"
            if sys.version_info < (3, 11)
            else 'Run pip install "onnxruntime>=1.27".'
        )
        raise BackendError(f"onnxruntime {wheel.version} would abort this process, because {cores}. {cure}")


def _imported() -> Any:
    _refuse_if_it_would_abort()
    # Its wheels report usage to Microsoft unless this is set as they load. The user's own setting stands.
    is_set = "ORT_DISABLE_TELEMETRY" in os.environ
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        return import_module("onnxruntime")
    finally:
        if not is_set:
            del os.environ["ORT_DISABLE_TELEMETRY"]


onnxruntime = _imported()
