"""The TensorRT backend, on stand-ins that are held to the signatures of NVIDIA's bindings."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from posert import BackendError, PoseEstimator
from posert.backends.choice import choose
from posert.backends.onnx_library import onnxruntime
from posert.backends.runner import NetworkSpec
from posert.backends.self_check import probe_inputs
from posert.geometry.rotations import angle_deg
from tests.world import CAMERA


@pytest.fixture
def start(estimator):
    """Starts the pose network alone, and returns where it ran."""
    model = estimator.model
    graphs = {"fp32": model.graphs["pose", "fp32"], "fp16": model.graphs["pose", "fp32"]}
    graphs["int8"] = model.graphs["pose", "int8"]
    spec = NetworkSpec("pose", graphs, lambda: probe_inputs(model, "pose"), (1, 4), 1)

    def started(backend="auto", precision="auto"):
        chosen = choose(spec, backend, precision)
        chosen.runner.close()
        return chosen[1:]

    return started


@pytest.mark.parametrize("gpu", ["10", "11", "rtx"], indirect=True)
def test_the_whole_loop_replays_graphs_allocates_once_and_frees_all(gpu, estimator, shot):
    expected = estimator.estimate(shot.image, camera=CAMERA)[0]
    with PoseEstimator(search="graph") as ours, ThreadPoolExecutor(1) as another_thread:
        assert (ours.backend, ours.precision) == ("tensorrt", "int8")
        allocations, uncaptured = gpu.driver.allocations, gpu.driver.uncaptured
        poses = another_thread.submit(ours.estimate, shot.image, None, None, CAMERA).result()
        poses += ours.estimate(shot.image, [shot.box] * 35, camera=CAMERA)
        assert (gpu.driver.allocations, gpu.driver.uncaptured) == (allocations, uncaptured)
    assert len(poses) == 36
    assert angle_deg(np.array([pose.quaternion_xyzw for pose in poses]), expected.quaternion_xyzw).max() < 3
    assert (gpu.driver.memory, gpu.driver.retained) == ({}, 0)


def test_two_starts_at_once_build_each_engine_once(gpu):
    with ThreadPoolExecutor(2) as pool:
        assert [each.backend for each in pool.map(PoseEstimator, [None, None])] == ["tensorrt"] * 2
    assert len(gpu.builds) == len(set(gpu.builds)) > 0


def test_corrupt_and_stale_engines_are_rebuilt_from_the_timing_cache(gpu, start):
    start()
    (engine,) = gpu.cache.glob("*.engine")
    engine.write_bytes(engine.read_bytes()[:-1])
    start()
    gpu.faults.add("load")
    assert [start(), start()] == [("tensorrt", "int8")] * 2
    assert (len(gpu.builds), len(gpu.trt.timed)) == (3, 1)


def test_an_unusable_cache_does_not_stop_a_run(gpu, start):
    gpu.cache.write_text("a file is in the way")
    assert start() == ("tensorrt", "int8")


def test_a_build_that_fails_once_is_tried_at_the_next_start(gpu, start, caplog):
    gpu.faults.add("build")
    assert start() == ("tensorrt", "fp16")
    assert "Could not find any implementation for node. Falling back to tensorrt fp16" in caplog.text
    gpu.faults.clear()
    assert start() == ("tensorrt", "int8")


def test_a_build_that_keeps_failing_waits_a_day_unless_it_is_named(gpu, start, caplog, monkeypatch):
    gpu.faults.add("build")
    assert [start() for _ in range(4)] == [("tensorrt", "fp16")] * 4
    assert len(gpu.builds) == 1 + 2
    assert caplog.text.count("Falling back to tensorrt fp16") == 4
    with pytest.raises(BackendError, match="failed to build"):
        start("tensorrt", "int8")
    assert len(gpu.builds) == 4
    gpu.faults.clear()
    assert start() == ("tensorrt", "fp16")
    tomorrow = time.time() + 25 * 3600
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    assert start() == ("tensorrt", "int8")


@pytest.mark.parametrize(("factor", "cause"), [(0, "differs from the CPU's"), (np.nan, "is not finite")])
def test_an_engine_with_wrong_answers_is_never_used_or_cached(gpu, start, caplog, factor, cause):
    gpu.faults.add(lambda outputs: {name: array * factor for name, array in outputs.items()})
    assert start() == ("cpu", "int8")
    assert cause in caplog.text
    assert ([*gpu.cache.glob("*.engine"), *gpu.cache.glob("*.timings")], gpu.driver.memory) == ([], {})
    with pytest.raises(BackendError, match=cause):
        start("tensorrt")


def test_a_wrong_last_row_of_a_batch_is_caught(gpu, start):
    def change(outputs):
        outputs["descriptor"][3:] = outputs["descriptor"][:1]
        return outputs

    gpu.faults.add(change)
    with pytest.raises(BackendError, match="'descriptor' differs"):
        start("tensorrt", "int8")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("raise ImportError('libnvdla_compiler.so: cannot open')", "libnvdla_compiler.so.* nvidia-l4t-dla-compiler"),
        ("import tensorrt_bindings_that_are_gone", "installed, but does not import: No module"),
        ("raise RuntimeError('CUDA 11 found')", "CUDA 11 found. Reinstall"),
        ("__version__ = '8.6.2'", "8.6.2 is too old"),
    ],
)
def test_a_broken_tensorrt_is_named_with_its_cure(gpu, start, caplog, monkeypatch, tmp_path, source, cause):
    (tmp_path / "tensorrt.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "tensorrt")
    monkeypatch.setitem(sys.modules, "tensorrt_rtx", None)
    with pytest.raises(BackendError, match=cause) as raised:
        start("tensorrt")
    assert [start(), start()] == [("cpu", "int8")] * 2
    (warning,) = caplog.messages
    assert warning.endswith(str(raised.value).partition("here. ")[2])


@pytest.mark.parametrize(("kernel", "warnings"), [("6.8.0-generic", 0), ("5.15.148-tegra", 1)])
def test_no_tensorrt_is_a_fault_only_on_a_jetson(gpu, start, caplog, monkeypatch, kernel, warnings):
    monkeypatch.setattr("platform.release", lambda: kernel)
    for name in ("tensorrt", "tensorrt_rtx"):
        monkeypatch.setitem(sys.modules, name, None)
    assert start() == ("cpu", "int8")
    assert ["--system-site-packages" in message for message in caplog.messages] == [True] * warnings
    with pytest.raises(BackendError, match="The tensorrt backend cannot run here"):
        start("tensorrt")


def test_a_driver_that_does_not_start_is_named(gpu, start, caplog):
    gpu.driver.cuInit = lambda _: (gpu.driver.CUresult.CUDA_ERROR_SYSTEM_DRIVER_MISMATCH,)
    assert start() == ("cpu", "int8")
    assert "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH" in caplog.text


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_onnx_runtime_without_its_cuda_libraries_does_not_pass_for_a_gpu(gpu, start, monkeypatch):
    if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        pytest.skip("this ONNX Runtime has CUDA")
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    with pytest.raises(BackendError, match="CUDA or cuDNN libraries are missing"):
        start("cuda")
    assert gpu.driver.retained == 0
