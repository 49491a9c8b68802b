import os
import subprocess
import sys

import pytest

from posert.backends.machine import allowed_cores


@pytest.mark.parametrize(
    ("member", "mount", "files", "cores"),
    [
        ("0::/", "/ cgroup2", {"cpu.max": "200000 100000"}, 2),
        ("0::/", "/ cgroup2", {"cpu.max": "max 100000"}, 12),
        ("0::/", "/ cgroup2", {"cpu.max": "30000 100000"}, 1),
        ("0::/", "/ cgroup2", {"cpu.max": "6400000 100000"}, 12),
        ("0::/robot/pose", "/ cgroup2", {"robot/cpu.max": "350000 100000", "robot/pose/cpu.max": "max 100000"}, 3),
        ("0::/robot/pose", "/ cgroup2", {"other/cpu.max": "100000 100000"}, 12),
        ("4:cpu,cpuacct:/docker/a1", "/docker/a1 cgroup", {"cpu.cfs_quota_us": "4000", "cpu.cfs_period_us": "1000"}, 4),
        ("3:cpuset:/x\n1:cpu:/a\n0::/", "/ cgroup", {"a/cpu.cfs_quota_us": "2000", "a/cpu.cfs_period_us": "1000"}, 2),
        ("1:cpu:/", "/ cgroup", {"cpu.cfs_quota_us": "-1", "cpu.cfs_period_us": "100000"}, 12),
        ("", "/ cgroup2", {}, 12),
    ],
)
def test_threads_keep_within_a_cgroups_quota(tmp_path, monkeypatch, member, mount, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(12), raising=False)
    (root, kind), groups = mount.split(), tmp_path / "groups"
    (tmp_path / "cgroup").write_text(member + "\n")
    (tmp_path / "mountinfo").write_text(f"37 36 0:33 {root} {groups} rw,relatime shared:9 - {kind} {kind} rw\n")
    for name, text in files.items():
        (groups / name).parent.mkdir(parents=True, exist_ok=True)
        (groups / name).write_text(text + "\n")
    assert allowed_cores(tmp_path) == cores


ON_A_BOARD = """
import platform
from posert.backends import machine
platform.machine = lambda: "aarch64"
machine.system_text = lambda path: "0-3" if str(path).endswith("online") else "0-7"
from posert.cli.{} import main
main()
"""


@pytest.mark.parametrize(("name", "arguments", "status"), [("doctor", [], 1), ("run", ["--demo"], 2)])
def test_an_onnxruntime_that_would_abort_is_never_imported(tmp_path, name, arguments, status):
    """`make test-arm` does this with the real wheel."""
    (tmp_path / "onnxruntime.py").write_text("import os\nos.abort()")
    (tmp_path / "onnxruntime-1.23.2.dist-info").mkdir()
    (tmp_path / "onnxruntime-1.23.2.dist-info" / "METADATA").write_text("Name: onnxruntime\nVersion: 1.23.2\n")
    program = [sys.executable, "-c", ON_A_BOARD.format(name), *arguments]
    result = subprocess.run(program, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == status
    assert "only cores 0-3 of 0-7 are online. " in result.stdout + result.stderr
