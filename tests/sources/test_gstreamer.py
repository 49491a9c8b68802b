"""Live sources on the system's OpenCV. Debian 12's is 4.6, with GStreamer and without its time-outs."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.world import ROOT

PYTHON = "/usr/bin/python3"


def test_real_pipelines_run_stall_and_end():
    elements = ["libgstvideotestsrc.so", "libgstapp.so"]
    probe = "from importlib.util import find_spec; assert find_spec('cv2')"
    if not all(any(Path("/usr/lib").glob(f"*/gstreamer-1.0/{name}")) for name in elements) or not shutil.which(PYTHON):
        pytest.skip("gstreamer1.0-plugins-base is not installed")
    if subprocess.run([PYTHON, "-c", probe], capture_output=True).returncode:
        pytest.skip("python3-opencv is not installed")
    program = [PYTHON, "-B", "-m", "tests.sources.gstreamer_checks"]
    result = subprocess.run(program, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
