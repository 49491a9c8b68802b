"""Following objects from frame to frame."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from posert.arrays import Array
from posert.backends.forks import ForkSafeLock
from posert.errors import InputError
from posert.geometry import boxes as box_geometry
from posert.geometry.camera import Camera
from posert.geometry.transforms import checked_transform
from posert.runtime.estimate import Estimate
from posert.runtime.estimator import PoseEstimator
from posert.runtime.pipeline import Pipeline
from posert.runtime.pose import Pose
from posert.runtime.repeats import is_repeat
from posert.runtime.track.background import BackgroundSearch
from posert.runtime.track.capture import Capture, SearchTiming
from posert.runtime.track.following import can_follow, follow
from posert.runtime.track.schedule import Schedule
from posert.runtime.track.search import Boxes, can_start_track, is_better, search
from posert.runtime.track.state import TrackState

_FORGET_S = 5.0
_LIVE_WITHIN_S, _PAUSE_S = 1.0, 0.5
_REACH_SIZES, _REACH_SIZES_PER_S = 0.9, 5.0  # how far an object may have gone, in sizes of its box


@dataclass(frozen=True, slots=True)
class Track:
    """One object over time."""

    id: int
    state: Literal["tracked", "lost"]
    """`tracked` means measured in this frame, with a good fit."""
    pose: Pose
    """Filtered. For a lost track, the last one known."""
    raw: Pose | None
    """This frame's measurement, if there was one."""
    time_s: float
    """When the frame behind `pose` was captured."""


class Tracker:
    """Gives objects stable ids and filtered poses, and searches the frame only every `detect_every` frames.

    With `live=True` the search runs on another thread, so no frame waits for it but the first and any that follows a
    pause. With `live=False` every frame does, and the same frames always give the same poses. By default, a frame is
    live if its `time_s` is within a second of `time.time()`, as a camera's is from `open_source`.
    """

    def __init__(self, estimator: PoseEstimator, detect_every: int = 15, *, live: bool | None = None) -> None:
        if detect_every < 1:
            raise InputError(f"detect_every must be at least 1; got {detect_every}.")
        self._estimator, self._is_live, self._schedule = estimator, live, Schedule(detect_every)
        self._states: list[TrackState] = []
        self._ids, self._lock = itertools.count(1), ForkSafeLock()
        self._base_from_camera: Array | None = None
        self._idle_since = -math.inf
        self._background: BackgroundSearch | None = None

    def update(
        self,
        frame_bgr: Any,
        camera: Camera | None = None,
        time_s: float | None = None,
        *,
        boxes_xyxy: Any = None,
        labels: Sequence[str | None] | None = None,
        depth_m: Array | None = None,
        base_from_camera: Any = None,
        timing: SearchTiming | None = None,
    ) -> list[Track]:
        """Take the next frame, captured at `time_s` (by default, now), and return every track, lost ones too.

        For a camera that moves, `base_from_camera` is its 4 x 4 pose in any fixed frame when it took this frame.
        `timing` is for repeating a live run exactly: see `search_timing`.
        """
        now_s = time.monotonic() if time_s is None else _checked_time(time_s)
        if timing is not None and timing not in get_args(SearchTiming):
            raise InputError(f"Unknown timing {timing!r}. Choose from {', '.join(get_args(SearchTiming))}.")
        observation = self._estimator.observe(frame_bgr, camera, depth_m, guess_camera=True)
        boxes, objects = self._estimator.checked_boxes(boxes_xyxy, labels)
        with self._lock, self._estimator.pipeline() as pipeline:
            if base_from_camera is not None:
                self._base_from_camera = checked_transform(base_from_camera, "base_from_camera")
            capture = Capture(observation, now_s, self._base_from_camera)
            timing = (timing or self.search_timing(now_s)) if can_follow(pipeline) else "inline"
            if not self._background and (timing != "inline" or (self._counts_as_live(now_s) and can_follow(pipeline))):
                self._background = BackgroundSearch(self._estimator)

            states = [state for state in self._states if abs(now_s - state.seen_s) < _FORGET_S]
            if boxes is not None and timing == "inline":  # a box that is given is better than one that is followed
                states = [state for state in states if state.last.fit]
            measured = follow(pipeline, capture, states)
            self._schedule.note(self._states, measured, None if boxes is None else Boxes(boxes, objects))
            self._search(pipeline, capture, measured, timing)
            TrackState.take_in(self._states, measured, capture)

            self._states = [s for s in self._states if s.misses < 2 or abs(now_s - s.seen_s) < _FORGET_S]
            self._idle_since = time.monotonic()
            return [Track(s.id, "lost" if s.misses else "tracked", s.pose, s.raw, s.seen_s) for s in self._states]

    def search_timing(self, time_s: float) -> SearchTiming:
        """Return how `update` would search if it were called now.

        Nothing else in a live run depends on the clock. Store this with each frame and pass it as `timing`, and the
        same frames with the same timings give the same poses again.
        """
        if not self._counts_as_live(time_s) or time.monotonic() - self._idle_since > _PAUSE_S:
            return "inline"
        return "collect" if self._background and self._background.is_ready else "background"

    def _counts_as_live(self, time_s: float) -> bool:
        return abs(time.time() - time_s) < _LIVE_WITHIN_S if self._is_live is None else self._is_live

    def _search(
        self, pipeline: Pipeline, capture: Capture, measured: dict[TrackState, Estimate], timing: SearchTiming
    ) -> None:
        """Add to `measured` whatever a search has found, and start the next if it is due."""
        background = self._background
        if background is None or timing == "inline":
            if background:
                self._adopt(background.collect(pipeline, capture, catch_up=False), measured, capture)
            if query := self._schedule.query(pipeline, self._states, measured):
                self._adopt(search(pipeline, capture.observation, query), measured, capture)
        elif background.is_busy and timing == "collect":
            self._adopt(background.collect(pipeline, capture, catch_up=True), measured, capture)
        elif background.is_busy:
            background.keep(capture)
        elif query := self._schedule.query(pipeline, self._states, measured):
            background.start(capture, query)

    def _adopt(self, found: list[Estimate], measured: dict[TrackState, Estimate], capture: Capture) -> None:
        """Give each find to the track that it corrects, to a missing one within reach, or to a new one."""
        fresh: list[Estimate] = []
        for estimate in found:
            if same := next((state for state, other in measured.items() if is_repeat(estimate, other)), None):
                if is_better(estimate, measured[same]):
                    del measured[same]
                    fresh.append(estimate)
            elif not any(is_repeat(estimate, other) for other in fresh):
                fresh.append(estimate)
        if not fresh:
            return
        waiting = [state for state in self._states if state not in measured]
        room = np.array([[_room(state, each, capture) for each in fresh] for state in waiting])
        pairs = box_geometry.match(room.reshape(len(waiting), len(fresh)), 0)
        measured |= {waiting[row]: fresh[column] for row, column in pairs.items()}
        for column, estimate in enumerate(fresh):
            if column not in pairs.values() and can_start_track(estimate):
                self._states.append(state := TrackState(next(self._ids), estimate))
                measured[state] = estimate


def _room(state: TrackState, estimate: Estimate, capture: Capture) -> float:
    """Return the share of its reach that a track has to spare, if an estimate is its object; negative if not."""
    elapsed_s = abs(capture.time_s - state.seen_s)
    if estimate.obj is not state.last.obj or elapsed_s >= _FORGET_S:
        return -1.0
    # An id never passes to something far away without having been lost first.
    reach = _REACH_SIZES + _REACH_SIZES_PER_S * (elapsed_s if state.misses else min(elapsed_s, 0.25))
    return 1 - state.sizes_away(estimate, capture) / reach


def _checked_time(time_s: Any) -> float:
    if not isinstance(time_s, int | float | np.number) or not math.isfinite(time_s):
        raise InputError(f"time_s must be a number of seconds, or None for now; got {time_s!r}.")
    return float(time_s)
