"""Searching on another thread, and bringing the finds up to date."""

import os
import threading
from collections.abc import Callable, Sequence

from posert.runtime.estimate import Estimate
from posert.runtime.estimator import PoseEstimator
from posert.runtime.pipeline import Pipeline
from posert.runtime.track.capture import Capture
from posert.runtime.track.following import follow
from posert.runtime.track.search import Query, search
from posert.runtime.track.state import TrackState

_FIRST_GAP_S, _MOST_KEPT = 0.05, 8

Finds = dict[TrackState, float]
"""Tracks that have no id yet, each with the score that the search gave it."""


class _Job(threading.Thread):
    """One piece of work. No thread outlives it, so there is none to close; the interpreter waits for it at exit."""

    def __init__(self, estimator: PoseEstimator, work: Callable[[Pipeline], Finds]) -> None:
        super().__init__(name="posert-search", daemon=False)
        self._estimator, self._work = estimator, work
        self._outcome: Finds | Exception = {}
        self.start()

    def run(self) -> None:
        try:
            with self._estimator.spare_pipeline() as pipeline:
                self._outcome = self._work(pipeline)
        except Exception as error:  # raised by `result`, in the caller's thread
            self._outcome = error

    def result(self) -> Finds:
        """Wait for the finds."""
        self.join()
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome


class BackgroundSearch:
    """One search at a time. Its finds depend only on the frames, and on which of them `collect` is called with.

    An object may move a long way during a search. So some frames are kept meanwhile, and a second job follows the
    finds through those. That one is short, and leaves a gap that one ordinary frame of following can close.
    """

    def __init__(self, estimator: PoseEstimator) -> None:
        self._estimator = estimator
        self._job: _Job | None = None
        self._kept: list[Capture] | None = None
        self._gap_s = self._kept_s = 0.0
        with estimator.spare_pipeline():  # starting a network holds the GIL, so it must not happen during tracking
            pass

    @property
    def is_busy(self) -> bool:
        """Whether there is a search that has not been collected."""
        return self._job is not None

    @property
    def is_ready(self) -> bool:
        """Whether `collect` would return at once."""
        return self._job is not None and not self._job.is_alive()

    def start(self, capture: Capture, query: Query) -> None:
        """Search a copy of a frame."""
        kept = capture.kept()
        self._kept, self._gap_s, self._kept_s = [], _FIRST_GAP_S, capture.time_s
        self._job = _Job(self._estimator, lambda pipeline: _as_tracks(search(pipeline, kept.observation, query), kept))

    def keep(self, capture: Capture) -> None:
        """Offer a frame that came during the search. A few are kept, evenly spread however long it takes."""
        if self._kept is not None and abs(capture.time_s - self._kept_s) >= self._gap_s:
            self._kept.append(capture.kept())
            self._kept_s = capture.time_s
            if len(self._kept) == _MOST_KEPT:
                self._kept, self._gap_s = self._kept[1::2], 2 * self._gap_s

    def collect(self, pipeline: Pipeline, capture: Capture, *, catch_up: bool) -> list[Estimate]:
        """Wait for the job, and return its finds as measured in this frame. Raises what the job raised.

        With `catch_up`, finds that have missed some frames go to the second job, and come with a later call.
        """
        job, missed, self._job, self._kept = self._job, self._kept, None, None
        finds = job.result() if job else {}
        if catch_up and finds and missed:
            missed.append(capture.kept())
            self._job = _Job(self._estimator, lambda spare: _caught_up(spare, finds, missed))
            return []
        measured = follow(pipeline, capture, list(finds))
        for state, estimate in measured.items():
            estimate.score = min(estimate.score, finds[state])
        return list(measured.values())


def _as_tracks(found: Sequence[Estimate], capture: Capture) -> Finds:
    measured = {TrackState(0, estimate): estimate for estimate in found}
    TrackState.take_in(list(measured), measured, capture)
    return {state: estimate.score for state, estimate in measured.items()}


def _caught_up(pipeline: Pipeline, finds: Finds, missed: Sequence[Capture]) -> Finds:
    for capture in missed:
        TrackState.take_in(list(finds), follow(pipeline, capture, list(finds)), capture)
    return {state: score for state, score in finds.items() if not state.misses}


def _finish_jobs() -> None:
    """A child would have no thread to end a search, and would inherit whatever locks its libraries held."""
    for thread in threading.enumerate():
        if isinstance(thread, _Job) and thread.is_alive() and thread is not threading.current_thread():
            thread.join()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_finish_jobs)
