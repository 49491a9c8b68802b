"""Drawing and comparing at once gives what doing them in turn does."""

import multiprocessing
import subprocess
import sys
import threading

import numpy as np
import pytest

from posert import PoseEstimator
from tests.world import CAMERA, start_near


def matrices(estimator, shot):
    starts = [start_near(shot, np.random.default_rng(seed)) for seed in range(5)]
    return np.array([pose.matrix for pose in estimator.refine(shot.image, starts, CAMERA)])


def workers():
    return {thread for thread in threading.enumerate() if thread.name.startswith("posert-refiner")}


@pytest.mark.parametrize("threads", [2, 4])
def test_threads_change_no_pose_and_end_with_the_estimator(shot, threads):
    before = workers()
    with PoseEstimator(backend="cpu", threads=1) as alone, PoseEstimator(backend="cpu", threads=threads) as shared:
        expected = matrices(alone, shot)
        assert workers() <= before
        first, second = matrices(shared, shot), matrices(shared, shot)
        assert 0 < len(workers() - before) < threads
    assert np.array_equal(first, second) and np.allclose(first, expected, atol=1e-5)
    assert workers() <= before


def test_a_forked_child_refines_as_its_parent_did(shot):
    with PoseEstimator(backend="cpu", threads=2) as estimator:
        expected = matrices(estimator, shot)

        def repeat():
            with estimator:
                sys.exit(not np.array_equal(matrices(estimator, shot), expected))

        child = multiprocessing.get_context("fork").Process(target=repeat, daemon=True)
        child.start()
        child.join(60)
    assert child.exitcode == 0


def test_a_thread_that_outlives_the_main_one_can_still_refine():
    program = """
import threading, numpy, posert
estimator, matrix = posert.PoseEstimator(backend="cpu", threads=2), numpy.eye(4)
matrix[2, 3] = 0.5
frame, starts = numpy.zeros((480, 640, 3), "uint8"), [posert.Pose.from_matrix("paper_box", matrix)] * 2
def late():
    threading.main_thread().join()
    print(len(estimator.refine(frame, starts, posert.Camera.from_fov(60, 640, 480))))
threading.Thread(target=late).start()
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert (result.stdout.strip(), result.stderr) == ("2", "")
