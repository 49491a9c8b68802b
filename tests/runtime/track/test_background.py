"""Searching beside a live source. `timing` stands in for the clock, so that no test depends on the machine's speed."""

import gc
import multiprocessing
import subprocess
import sys
import threading
import time
import weakref

import numpy as np
import pytest

from posert import InputError, PoseEstimator, Tracker
from posert.runtime.pipeline import Pipeline
from posert.runtime.track import tracker as tracker_module
from tests.runtime.track.test_tracking import boxes_at
from tests.world import CAMERA, background, error_of, scene_of


@pytest.fixture
def held(monkeypatch):
    """Holds every search off the main thread until it is set."""
    gate, detect = threading.Event(), Pipeline.detect

    def waiting(*given):
        assert threading.current_thread() is threading.main_thread() or gate.wait(60)
        return detect(*given)

    monkeypatch.setattr(Pipeline, "detect", waiting)
    monkeypatch.setattr(tracker_module, "_PAUSE_S", 1e6)
    yield gate
    gate.set()


def searching(estimator, frame):
    """Return a tracker that has seen nothing, and has just begun to search a frame."""
    tracker = Tracker(estimator, live=True)
    assert tracker.update(background(), CAMERA, 0) == tracker.update(frame, CAMERA, 1 / 30, timing="background") == []
    return tracker


def test_tracking_goes_on_during_a_search_whose_find_comes_later(estimator, held):
    one, two = boxes_at([-0.12, 0, 0.55]), boxes_at([-0.12, 0, 0.55], [0.12, 0, 0.55])
    tracker, buffer = Tracker(estimator, 1, live=True), two.copy()
    assert [track.state for track in tracker.update(one, CAMERA, 0)] == ["tracked"]
    for index in range(1, 4):
        buffer[:] = two
        assert [track.state for track in tracker.update(buffer, CAMERA, index / 30)] == ["tracked"]
    buffer[:] = 0  # the search has its own copy
    held.set()
    tracks = [tracker.update(two, CAMERA, index / 30, timing="collect") for index in (4, 5)][-1]
    assert [(track.id, track.state, track.time_s) for track in tracks] == [(id, "tracked", 5 / 30) for id in (1, 2)]
    assert np.linalg.norm(tracks[1].pose.translation_m - [0.12, 0, 0.55]) < 0.01


def test_a_find_catches_up_with_an_object_that_moved_far_during_the_search(estimator):
    shots = [scene_of((30 + 3 * index, 30, 0), (index / 120 - 0.12, 0, 0.55)) for index in range(28)]
    tracker = searching(estimator, shots[1].image)
    for index in range(2, 28):
        tracks = tracker.update(
            shots[index].image, CAMERA, index / 30, timing="collect" if index > 25 else "background"
        )
    assert np.less(error_of(tracks[0].pose, shots[-1]), [4, 0.012]).all()


def test_a_find_that_has_left_is_not_reported(estimator, shot):
    assert searching(estimator, shot.image).update(background(), CAMERA, 2 / 30, timing="collect") == []


def test_frames_are_live_by_their_time_and_one_after_a_pause_waits(estimator, shot, monkeypatch):
    monkeypatch.setattr(tracker_module, "_PAUSE_S", 1e6)
    tracker = Tracker(estimator)
    assert tracker.search_timing(time.time()) == "inline"
    tracker.update(background(), CAMERA, time.time())
    assert (tracker.search_timing(time.time()), tracker.search_timing(12.5)) == ("background", "inline")
    monkeypatch.setattr(tracker_module, "_PAUSE_S", 0)
    assert [track.state for track in tracker.update(shot.image, CAMERA, time.time())] == ["tracked"]


def test_an_error_in_the_search_reaches_the_caller_once(estimator, shot, monkeypatch):
    tracker = Tracker(estimator, live=True)
    with monkeypatch.context() as patch:
        patch.setattr(Pipeline, "detect", lambda *_: 1 / 0)
        tracker.update(shot.image, CAMERA, 0, timing="background")
        with pytest.raises(ZeroDivisionError):
            tracker.update(shot.image, CAMERA, 0.01, timing="collect")
    assert [len(tracker.update(shot.image, CAMERA, time_s, timing="collect")) for time_s in (0.02, 0.03)] == [0, 1]


def test_closing_during_a_search_is_safe_and_leaves_nothing_behind(shot, held):
    with PoseEstimator(backend="cpu") as estimator:
        tracker = searching(estimator, shot.image)
        threading.Timer(0.05, held.set).start()
    with pytest.raises(InputError, match="closed"):
        tracker.update(shot.image, CAMERA, 1)
    for thread in threading.enumerate():
        if thread.name == "posert-search":
            thread.join()
    remains = weakref.ref(estimator)
    del tracker, estimator
    gc.collect()
    assert remains() is None


def test_a_child_that_is_forked_during_a_search_gets_its_finds(estimator, shot):
    tracker = searching(estimator, shot.image)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(len(tracker.update(shot.image, CAMERA, 2 / 30, timing="collect")) != 1), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_a_program_may_end_during_a_search():
    program = """
import numpy, posert
frame = numpy.random.default_rng(0).integers(0, 255, (480, 640, 3), "uint8")
posert.Tracker(posert.PoseEstimator(backend="cpu")).update(frame, timing="background")
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert (result.returncode, result.stderr) == (0, b"")
