"""These run wherever there is a GPU."""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from posert import PoseEstimator, Tracker
from posert.backends.choice import describe
from posert.backends.table import BACKENDS, AbsentError
from posert.geometry.rotations import angle_deg
from posert.runtime.startup import open_network
from tests.world import CAMERA, ROOT, random_shots, start_near


@pytest.fixture(params=[name for name, backend in BACKENDS.items() if backend.on_gpu])
def backend(request):
    try:
        describe(request.param)
    except AbsentError as error:
        pytest.skip(str(error))
    return request.param


@pytest.mark.parametrize(("precision", "search"), [("fp32", "faiss-cpu"), ("fp16", "graph"), ("auto", "auto")])
def test_a_gpu_agrees_with_the_cpu_from_any_thread(backend, precision, search):
    reference, most_deg = PoseEstimator(None, "cpu", "fp32"), 5 if precision == "auto" else 1.5
    with PoseEstimator(None, backend, precision, search=search) as gpu, ThreadPoolExecutor(3) as pool:
        for shot, count in zip(random_shots(4), (1, 3, 20, 40), strict=True):
            for boxes in (None, [shot.box] * count):
                poses = pool.submit(gpu.estimate, shot.image, boxes, None, CAMERA).result()
                expected = reference.estimate(shot.image, boxes, None, CAMERA)
                assert [pose.label for pose in poses] == [pose.label for pose in expected]
                assert max(angle_deg(pose.quaternion_xyzw, expected[0].quaternion_xyzw) for pose in poses) < most_deg


def test_both_families_replay_as_cuda_graphs(backend, estimator):
    viewpoint = PoseEstimator(ROOT / "models" / "pascal3d.pose", "cpu").model
    for model, network in ((estimator.model, "pose"), (estimator.model, "detector"), (viewpoint, "pose")):
        runner = open_network(model, network, backend, "auto").runner
        assert runner.replays
        runner.close()


def test_it_shares_a_process_with_torch_and_frees_its_memory(backend, shot):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this torch has no CUDA")
    tensor, free = torch.ones(1000, device="cuda"), []
    for _ in range(3):
        with PoseEstimator(backend=backend) as gpu:
            assert gpu.estimate(shot.image)[0].label == "paper_box"
            assert tensor.sum() == 1000
        free.append(torch.cuda.mem_get_info()[0])
    assert np.ptp(free[1:]) < 20e6


def test_a_backend_asked_for_by_name_runs(backend):
    with PoseEstimator(backend=backend) as gpu:
        assert gpu.backend == backend


@pytest.mark.parametrize("precision", ["fp32", "auto"])
def test_every_stage_passes_its_check_and_replays_as_a_cuda_graph(backend, precision, caplog):
    caplog.set_level(logging.INFO, "posert")
    with PoseEstimator(None, backend, precision) as gpu:
        assert gpu.gpu_stages == ("pose", "detector", "refiner"), caplog.text
    assert "cannot be replayed" not in caplog.text


def test_tracking_in_4k_agrees_with_the_cpu_and_repeats_itself(backend, estimator, shot):
    frame, camera = cv2.resize(shot.image, None, fx=6, fy=6), replace(CAMERA, width=640, height=480)

    def last_rotation(tracker):
        tracks = [tracker.update(frame, camera, index / 30, depth_m=shot.depth_m) for index in range(20)]
        return tracks[-1][0].pose.quaternion_xyzw

    with PoseEstimator(backend=backend) as gpu:
        first, second = (last_rotation(Tracker(gpu)) for _ in range(2))
    assert angle_deg(first, last_rotation(Tracker(estimator))) < 1.5
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("protocol", ["dlpack", "interface"])
def test_a_torch_tensor_is_read_only_once_its_stream_has_written_it(backend, estimator, shot, protocol):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this torch has no CUDA")
    planes, stream = torch.from_numpy(shot.image).cuda().permute(2, 0, 1).contiguous(), torch.cuda.Stream()
    starts = [start_near(shot, np.random.default_rng(0))]
    with PoseEstimator(backend=backend) as gpu, torch.cuda.stream(stream):
        for reader in (gpu, estimator):
            late = torch.zeros_like(planes)
            torch.cuda.synchronize()
            torch.cuda._sleep(200_000_000)  # cycles
            frame = late.copy_(planes).permute(1, 2, 0)
            if protocol == "interface":
                facts = frame.__cuda_array_interface__ | {"stream": stream.cuda_stream}
                frame = SimpleNamespace(__cuda_array_interface__=facts)
            found, expected = (reader.refine(each, starts, CAMERA)[0] for each in (frame, shot.image))
            assert angle_deg(found.quaternion_xyzw, expected.quaternion_xyzw) < 0.05
