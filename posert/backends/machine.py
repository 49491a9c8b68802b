"""What Linux says of this machine: the cores that may be used, and whether it is a Jetson."""

import os
import platform
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

CPUS = "/sys/devices/system/cpu"
_MOST_THREADS = 8  # small networks gain nothing from more, and the robot has other work


def is_jetson() -> bool:
    """Say whether this is NVIDIA's kernel for Jetsons. A container sees its host's."""
    return "tegra" in platform.release()


def system_text(path: str | Path) -> str:
    """Return a file of /sys, /proc or /etc, or nothing where this system lacks it."""
    with suppress(OSError):
        return Path(path).read_text(errors="replace").strip("\0\n ")
    return ""


def offline_cores() -> str:
    """Say which cores are online if a power mode has turned some off, or else return nothing."""
    online, present = (system_text(f"{CPUS}/{name}") for name in ("online", "present"))
    return "" if online == present and "," not in online else f"only cores {online} of {present} are online"


def allowed_cores(process: Path = Path("/proc/self")) -> int:
    """Count the cores that a process can keep busy, given its affinity and its cgroups' CPU quotas.

    A quota is rounded down, since threads that overrun it are all stopped for the rest of a 100 ms period.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _cgroups(process):
        version_1 = [system_text(group / f"cpu.cfs_{name}_us") for name in ("quota", "period")]
        quota, period = system_text(group / "cpu.max").split() or version_1
        if quota.isdigit() and period.isdigit():  # with no limit, it is "max" or -1
            cores = min(cores, max(int(quota) // int(period), 1))
    return cores


def default_threads() -> int:
    """Return the number of threads that a network gets on the CPU, unless the user says."""
    return min(allowed_cores(), _MOST_THREADS)


def processor_facts() -> dict[str, str]:
    """Return what Linux says of the first core, such as its `model name` and `flags`."""
    lines = (line.partition(":") for line in system_text("/proc/cpuinfo").split("\n\n")[0].splitlines())
    return {name.strip(): value.strip() for name, _, value in lines}


def _cgroups(process: Path) -> Iterator[Path]:
    """Yield the folder of each cgroup that may hold a CPU quota: the process's own, and those above it."""
    own = {}
    for line in system_text(process / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = Path(path)
    for line in system_text(process / "mountinfo").splitlines():
        mount, _, filesystem = line.partition(" - ")
        if group := own.get(filesystem.split(" ")[0]):
            root, mounted_at = mount.split(" ")[3:5]
            below = group.relative_to(root) if group.is_relative_to(root) else Path()
            yield from (mounted_at / each for each in (below, *below.parents))
