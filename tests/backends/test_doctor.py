import sys

import numpy as np
import pytest

from posert.backends.table import BACKENDS
from tests.world import command


@pytest.fixture
def doctor(monkeypatch, capfd):
    """Runs the command in this process, where the stand-ins are, without `guarded`'s changes to the process."""
    from posert.cli.doctor import main

    monkeypatch.setattr("posert.cli.doctor_report._SECONDS_PER_STAGE", 0)

    def run(report=None):
        try:
            main.callback.__wrapped__(report, False)
        except SystemExit as ending:
            return ending.code, capfd.readouterr().out
        return 0, capfd.readouterr().out

    return run


def test_a_tensorrt_that_does_not_import_is_a_fault(gpu, doctor, monkeypatch, tmp_path):
    (tmp_path / "tensorrt.py").write_text("raise ImportError('libnvdla_compiler.so: cannot open')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "tensorrt")
    monkeypatch.setitem(sys.modules, "tensorrt_rtx", None)
    status, text = doctor()
    assert status == 1
    assert "FAULT  tensorrt: tensorrt is installed, but does not import: libnvdla_compiler.so" in text


def test_a_report_has_logs_agreement_and_timings_and_nothing_private(gpu, doctor, monkeypatch, tmp_path):
    monkeypatch.setitem(BACKENDS, "tensorrt", BACKENDS["tensorrt"]._replace(precisions=("int8", "fp32")))
    monkeypatch.setitem(BACKENDS, "cpu", BACKENDS["cpu"]._replace(precisions=()))
    monkeypatch.setenv("CAMERA_URL", "rtsp://admin:hunter2@camera")
    monkeypatch.setenv("HOME", "/home/someone")
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "nvpmodel").write_text("#!/bin/sh\necho NV Power Mode: 15W from /home/someone/mode.conf")
    (tmp_path / "nvpmodel").chmod(0o755)
    gpu.faults.add("build")
    status, _ = doctor(tmp_path / "board.txt")
    text = (tmp_path / "board.txt").read_text()
    assert status == 1
    for part in (
        "FAULT  built-in model on tensorrt int8",
        "NV Power Mode: 15W from ~/mode.conf",
        f"numpy {np.__version__}",
        "pose int8 engine:\nERROR: Could not find any implementation",
        "detector fp32 engine:\nINFO: Engine generation completed",
        "pose fp32, batch 1, against the CPU: ",
        "tensorrt fp32, pose network: ",
    ):
        assert part in text
    assert "hunter2" not in text and "someone" not in text


def test_a_report_replaces_only_a_report(tmp_path):
    (notes := tmp_path / "notes.txt").write_text("mine")
    assert "--force" in command("doctor", "--report", notes, status=2).stderr
    assert notes.read_text() == "mine"
