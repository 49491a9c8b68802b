"""As near to TensorRT as a machine without a GPU gets."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from posert import BackendError, PoseEstimator
from posert.backends.cuda import tensorrt
from posert.codebooks.graph_search import search_graph
from posert.geometry.rotations import angle_deg
from posert.graphs.variants import variant
from posert.model.file import load_model
from posert.model.model import BUILT_IN
from tests.world import CAMERA, ROOT

rtx = pytest.importorskip("tensorrt_rtx", reason="`make test` installs TensorRT-RTX on x86-64 Linux")
from tests import stand_ins  # noqa: E402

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
    folder = Path(sys.prefix) / f"tensorrt-{version}"
    if version != "rtx":
        if not (folder.exists() and shutil.which("cc")):
            pytest.skip(f"needs a C compiler, and the TensorRT {version} bindings that `make test` installs")
        stub = "int getNvOnnxParserVersion() {} int getPluginRegistry() {} int getBuilderPluginRegistry() {}"
        stub += " int initLibNvInferPlugins() {}"
        for name in ("nvinfer", "nvonnxparser", "nvinfer_plugin"):
            library = folder / f"lib{name}.so.{version}"
            subprocess.run(["cc", "-shared", "-xc", "-", "-o", library], input=stub.encode(), check=True)
    where = (
        {} if version == "rtx" else {"PYTHONPATH": str(folder / "tensorrt_bindings"), "LD_LIBRARY_PATH": str(folder)}
    )
    program = [sys.executable, "-c", DUMP, "tensorrt_rtx" if version == "rtx" else "tensorrt"]
    return json.loads(subprocess.run(program, env=os.environ | where, stdout=subprocess.PIPE, check=True).stdout)


@pytest.fixture
def gpu(request, monkeypatch, tmp_path):
    driver, faults = stand_ins.Driver(), set()
    trt = stand_ins.tensorrt(signatures(getattr(request, "param", "rtx")), driver, faults)
    monkeypatch.setitem(sys.modules, "tensorrt", trt)
    monkeypatch.setattr("cuda.bindings.driver", driver)
    monkeypatch.setenv("POSERT_CACHE", str(tmp_path / "cache"))
    return SimpleNamespace(driver=driver, builds=trt.builds, faults=faults, cache=tmp_path / "cache")


def build_offline(graph):
    def for_ampere(config):
        config.num_compute_capabilities = 1
        config.set_compute_capability(rtx.ComputeCapability.SM86, 0)

    return tensorrt.build_plan(rtx, graph, (1, 8), for_ampere)


@pytest.mark.parametrize("path", [BUILT_IN, *sorted(ROOT.glob("models/*.pose"))], ids=lambda path: path.stem)
@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_nvidias_parser_and_builder_accept_every_graph(path, precision):
    model = load_model(path)
    for network in model.networks:
        stored = model.graphs[network, "int8" if precision == "int8" else "fp32"]
        assert build_offline(variant(stored, "tensorrt", precision))


def test_they_accept_the_search_graph(estimator):
    assert build_offline(search_graph([obj.codebook for obj in estimator.model.objects]))


@pytest.mark.parametrize("gpu", ["10", "11", "rtx"], indirect=True)
def test_the_whole_loop_replays_graphs_allocates_once_and_frees_all(gpu, estimator, shot):
    expected = estimator.estimate(shot.image, camera=CAMERA)[0]
    with PoseEstimator(search="graph") as ours, ThreadPoolExecutor(1) as another_thread:
        assert (ours.backend, ours.precision) == ("tensorrt", "int8")
        allocations, launches = gpu.driver.allocations, gpu.driver.launches
        poses = another_thread.submit(ours.estimate, shot.image, None, None, CAMERA).result()
        poses += ours.estimate(shot.image, [shot.box] * 35, camera=CAMERA)
        assert (gpu.driver.allocations, gpu.driver.launches) == (allocations, launches + 11)
    assert len(poses) == 36
    assert angle_deg(np.array([pose.quaternion_xyzw for pose in poses]), expected.quaternion_xyzw).max() < 3
    assert (gpu.driver.memory, gpu.driver.retained) == ({}, 0)


def test_two_starts_at_once_build_each_engine_once(gpu):
    with ThreadPoolExecutor(2) as pool:
        assert [each.backend for each in pool.map(PoseEstimator, [None, None])] == ["tensorrt"] * 2
    assert len(gpu.builds) == 2


def test_corrupt_and_stale_engines_are_rebuilt(gpu):
    PoseEstimator().close()
    for path in gpu.cache.glob("*.engine"):
        path.write_bytes(path.read_bytes()[:-1])
    PoseEstimator().close()
    gpu.faults.add("load")
    assert (PoseEstimator().backend, len(gpu.builds)) == ("tensorrt", 5)


def test_an_unusable_cache_does_not_stop_a_run(gpu):
    gpu.cache.write_text("a file is in the way")
    assert PoseEstimator().backend == "tensorrt"


def test_a_failed_build_yields_to_the_next_precision_loudly_and_is_remembered(gpu, caplog):
    gpu.faults.add("build")
    assert [PoseEstimator().precision for _ in range(2)] == ["fp16"] * 2
    assert len(gpu.builds) == 4
    assert caplog.text.count("Falling back to tensorrt fp16") == 4
    with pytest.raises(BackendError, match="failed to build"):
        PoseEstimator(backend="tensorrt", precision="int8")


def test_an_engine_with_wrong_answers_is_never_used_or_cached(gpu, caplog):
    gpu.faults.add("answers")
    assert PoseEstimator().backend == "cpu"
    assert "differs from the CPU's" in caplog.text
    assert (list(gpu.cache.glob("*.engine")), gpu.driver.memory) == ([], {})
    with pytest.raises(BackendError):
        PoseEstimator(backend="tensorrt")
