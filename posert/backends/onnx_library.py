"""Importing ONNX Runtime without ending the process, and without its telemetry."""

import os
import platform
import sys
from importlib import import_module
from typing import Any

from posert.backends.machine import offline_cores
from posert.errors import BackendError

_ABORTING = (1, 21), (1, 26)
"""The first and last aarch64 wheels that abort as they load while a core is offline."""
_SAFE = "==1.20.1" if sys.version_info < (3, 11) else ">=1.27"


def _refuse_if_it_would_abort() -> None:
    if platform.machine() != "aarch64" or not (cores := offline_cores()):
        return
    from importlib import metadata

    for wheel in metadata.distributions(name="onnxruntime"):
        if _ABORTING[0] <= tuple(map(int, wheel.version.split(".")[:2])) <= _ABORTING[1]:
            raise BackendError(
                f"onnxruntime {wheel.version} would abort this process, because {cores}. "
                f'Run pip install "onnxruntime{_SAFE}", or choose a power mode that uses every core (nvpmodel).'
            )
        return  # the first on the path is the one that is imported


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
