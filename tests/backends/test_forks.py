"""A fork, which is how `multiprocessing` starts a worker on Linux."""

import multiprocessing
import os
import signal
import subprocess
import sys
from importlib.util import find_spec

import pytest

from posert import BackendError, PoseEstimator
from posert.model.model import BUILT_IN

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")

# Every library has its threads running before the fork, however few cores there are.
PROGRAM = """
import gc, os, signal, sys
import cv2, faiss, numpy as np
from posert import PoseEstimator

backend = sys.argv[2]
cv2.setNumThreads(3)
faiss.omp_set_num_threads(3)
frame = cv2.resize(cv2.VideoCapture(sys.argv[1]).read()[1], None, fx=2, fy=2)
answer = lambda estimator: {pose.label: pose.quaternion_xyzw for pose in estimator.estimate(frame)}
inherited = PoseEstimator(backend=backend, threads=3)
expected = answer(inherited)
assert expected
for _ in range(30):
    inherited.estimate(frame, [[0, 0, 99, 99]])
faiss.knn(*np.ones((2, 500, 32), np.float32), 1)

def check(estimator, tolerance=1e-3 if backend == "cpu" else 0.02):  # a child of OpenVINO runs on ONNX Runtime
    found = answer(estimator)
    assert found.keys() == expected.keys()
    assert all(np.abs(found[label] - q).max() < tolerance for label, q in expected.items())

def make():
    with PoseEstimator(backend="cpu" if backend == "cpu" else "auto", threads=3) as new:
        assert new.backend == "cpu"
        check(new)

def use():
    check(inherited)
    inherited.close()

def drop():
    globals().pop("inherited")
    gc.collect()

def in_child(work):
    print(work.__name__, flush=True)
    if not (child := os.fork()):
        signal.alarm(40)
        work()
        sys.exit()  # with the interpreter's whole clean-up
    assert os.waitpid(child, 0)[1] == 0

loading = PoseEstimator(backend=backend, threads=3)  # its networks may still be on their way as the first child forks
for work in (make, use, inherited.close, drop):
    in_child(work)
check(inherited, 1e-3)
"""


@pytest.mark.parametrize("backend", ["cpu", "openvino"])
def test_a_child_can_make_use_close_and_drop_estimators(backend):
    if backend == "openvino" and not find_spec("openvino"):
        pytest.skip("needs the openvino extra")
    program = [sys.executable, "-c", PROGRAM, BUILT_IN.with_name("demo.mp4"), backend]
    result = subprocess.run(program, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_a_child_leaves_its_parents_gpu_alone(gpu, shot, caplog):
    def child():
        signal.alarm(40)
        with pytest.raises(BackendError, match="spawn"):
            inherited.estimate(shot.image)
        inherited.close()
        assert gpu.driver.memory.keys() == allocated
        assert PoseEstimator().backend == "cpu"
        assert "forked" in caplog.text

    with PoseEstimator() as inherited:
        allocated = set(gpu.driver.memory)
        worker = multiprocessing.get_context("fork").Process(target=child)
        worker.start()
        worker.join()
        assert worker.exitcode == 0
        assert inherited.estimate(shot.image)[0].label == "paper_box"
