"""These run wherever there is a GPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from posert import PoseEstimator
from posert.backends.choice import describe
from posert.backends.table import BACKENDS, AbsentError
from posert.geometry.rotations import angle_deg
from posert.runtime.startup import open_network
from tests.world import CAMERA, ROOT, random_shots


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
