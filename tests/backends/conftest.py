import json
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest

from posert.backends import choice, table

DUMP = """
import json, os, sys
sys.setdlopenflags(os.RTLD_LAZY)
trt = __import__(sys.argv[1])
kinds = {name: kind for name, kind in vars(trt).items() if isinstance(kind, type)}
parts = {f"{name}.{part}": getattr(kind, part, None) for name, kind in kinds.items() for part in dir(kind)}
print(json.dumps({name: str(part.__doc__) for name, part in parts.items()}))
"""


@cache
def signatures(version):
    """Read them from NVIDIA's bindings. Those import without TensorRT itself if empty libraries take its place."""
    python, module, where = sys.executable, "tensorrt_rtx", {}
    if version != "rtx":
        folder = Path(sys.prefix) / f"tensorrt-{version}"
        if not (folder.exists() and shutil.which("cc")):
            pytest.skip(f"needs a C compiler, and the TensorRT {version} bindings that `make test` installs")
        stub = "int getNvOnnxParserVersion() {} int getPluginRegistry() {} int getBuilderPluginRegistry() {}"
        stub += " int initLibNvInferPlugins() {}"
        for name in ("nvinfer", "nvonnxparser", "nvinfer_plugin"):
            library = folder / f"lib{name}.so.{version}"
            subprocess.run(["cc", "-shared", "-xc", "-", "-o", library], input=stub.encode(), check=True)
        python, module = folder / "python", "tensorrt"
        where = {"PYTHONPATH": str(folder / "tensorrt_bindings"), "LD_LIBRARY_PATH": str(folder)}
    program = [python, "-c", DUMP, module]
    return json.loads(subprocess.run(program, env=os.environ | where, stdout=subprocess.PIPE, check=True).stdout)


def _absent():
    raise table.AbsentError("A Jetson has no OpenVINO.")


def stand_in_gpu(monkeypatch, folder, version="rtx"):
    """Put a stand-in GPU in place, with a stand-in TensorRT."""
    pytest.importorskip("tensorrt_rtx", reason="`make test` installs TensorRT-RTX on x86-64 Linux")
    from tests import stand_ins

    choice._warn_once.cache_clear()
    monkeypatch.setattr("posert.backends.cuda.device._cuda_process", None)
    monkeypatch.setattr(choice, "may_have_gpu", lambda: True)
    monkeypatch.setattr("posert.backends.openvino.start.describe", _absent)
    driver, faults = stand_ins.Driver(), set()
    trt = stand_ins.tensorrt(signatures(version), driver, faults)
    monkeypatch.setitem(sys.modules, "tensorrt", trt)
    monkeypatch.setattr("cuda.bindings.driver", driver)
    monkeypatch.setenv("POSERT_CACHE", str(folder / "cache"))
    return SimpleNamespace(driver=driver, trt=trt, builds=trt.builds, faults=faults, cache=folder / "cache")


@pytest.fixture
def gpu(request, monkeypatch, tmp_path):
    """A stand-in GPU that runs only the networks. `test_stages.py` has the rest."""
    monkeypatch.setenv("POSERT_GPU_STAGES", "0")
    return stand_in_gpu(monkeypatch, tmp_path, getattr(request, "param", "rtx"))
