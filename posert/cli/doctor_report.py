"""The file of `pose-doctor --report`. It holds only what is listed here: no environment, addresses or pictures."""

from __future__ import annotations

import logging
import os
import shutil
import subprocess
import traceback
from importlib import metadata
from pathlib import Path
from typing import Any

from posert.backends.machine import allowed_cores, system_text
from posert.errors import InputError
from posert.files import check_output, replacing

_TITLE = "# pose-doctor report\n"
_FILES = {
    "Board": "/proc/device-tree/model",
    "Jetson Linux": "/etc/nv_tegra_release",
    "NVIDIA driver": "/proc/driver/nvidia/version",
    "Power mode": "/var/lib/nvpmodel/status",
    "Cores present": "/sys/devices/system/cpu/present",
    "Cores online": "/sys/devices/system/cpu/online",
    "CPU governor": "/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor",
    "CPU top speed, kHz": "/sys/devices/system/cpu/cpu0/cpufreq/scaling_max_freq",
}
_COMMANDS = (
    ("nvpmodel", "-q"),
    ("nvidia-smi", "--query-gpu=name,driver_version,memory.total,memory.free,pstate", "--format=csv"),
    ("dpkg-query", "-W", "nvidia-jetpack", "nvidia-l4t-core", "nvidia-l4t-dla-compiler", "libnvinfer*", "libcudnn*"),
)
_PACKAGES = (
    "cuda",
    "faiss",
    "numpy",
    "nvidia",
    "onnx",
    "opencv",
    "openvino",
    "pillow",
    "protobuf",
    "tensorrt",
    "torch",
)
_SECONDS_PER_STAGE = 0.3

_backends_log = logging.getLogger("posert.backends")


class Report(logging.Handler):
    """While entered, it keeps all that the backends log. On leaving it writes the file, even after an error."""

    def __init__(self, path: Path, *, force: bool) -> None:
        super().__init__()
        check_output(path, [], is_same_job=_is_report, force=force)
        if path.is_dir() or not os.access(path.parent, os.W_OK):
            raise InputError(f"Cannot write {path}: it is a folder, or its folder is missing or read-only.")
        self._path = path
        self.findings: list[str] = []
        self._engines: list[str] = []
        self._timings: list[str] = []

    def __enter__(self) -> Report:
        _backends_log.addHandler(self)
        _backends_log.setLevel(logging.DEBUG)
        _backends_log.propagate = False
        return self

    def emit(self, record: logging.LogRecord) -> None:
        if record.getMessage() not in self._engines:  # each network starts several times
            self._engines.append(record.getMessage())
        if record.levelno >= logging.INFO:
            logging.getLogger("posert").handle(record)

    def add_timings(self, frame_bgr: Any, backend: str, precision: str) -> None:
        """Time each stage of the built-in model, as `pose-bench` does."""
        from posert.evaluation.timing import time_stages
        from posert.model.model import BUILT_IN

        options = {"backend": backend, "precision": precision, "threads": None}
        for stage, times in time_stages(BUILT_IN, frame_bgr, 1, _SECONDS_PER_STAGE, options)["stages"].items():
            self._timings.append(f"{backend} {precision}, {stage}: {times['p50_ms']:.3f}, {times['p99_ms']:.3f}")

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        _backends_log.removeHandler(self)
        _backends_log.setLevel(logging.NOTSET)
        _backends_log.propagate = True
        sections = {
            "Findings": self.findings + (traceback.format_exception(error) if error else []),
            "Machine": _machine(),
            "Packages": _packages(),
            "Timings in ms: median, 99th percentile": self._timings,
            "Engines: agreement with the CPU, and build logs": self._engines,
        }
        text = _TITLE + "".join(f"\n## {name}\n" + "\n".join(lines or ["none", ""]).rstrip() + "\n"
                                for name, lines in sections.items())  # fmt: skip
        home = os.path.join(os.path.expanduser("~"), "")  # errors name files, and so the user
        with replacing(self._path) as file:
            file.write((text.replace(home, "~/") if len(home) > 1 else text).encode(errors="backslashreplace"))
        print(f"Wrote {self._path}")


def _is_report(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_TITLE)) == _TITLE.encode()


def _machine() -> list[str]:
    lines = [f"{name}: {text}" for name, path in _FILES.items() if (text := system_text(path))]
    lines += [f"Cores allowed: {allowed_cores()}"]
    for path, keys in (
        ("/etc/os-release", ("PRETTY_NAME",)),
        ("/proc/cpuinfo", ("model name", "CPU part", "Features")),
        ("/proc/meminfo", ("MemTotal", "MemAvailable", "SwapTotal")),
    ):
        lines += dict.fromkeys(line for line in system_text(path).splitlines() if line.startswith(keys))
    for command in _COMMANDS:
        if shutil.which(command[0]):
            try:
                answer = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=10).stdout
            except (OSError, subprocess.TimeoutExpired) as error:
                answer = str(error)
            lines += [f"$ {' '.join(command)}", answer.strip()]
    return lines


def _packages() -> list[str]:
    found = {f"{each.name} {each.version}" for each in metadata.distributions()}
    return sorted(line for line in found if line.lower().startswith(_PACKAGES))
