"""Following objects from frame to frame."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from posert.arrays import Array
from posert.backends.forks import ForkSafeLock
from posert.errors import InputError
from posert.geometry import boxes as box_geometry
from posert.geometry.camera import Camera
from posert.geometry.transforms import checked_transform
from posert.runtime.detect.sweep import Sweep
from posert.runtime.estimate import FOUND_SCORE, Estimate
from posert.runtime.estimator import PoseEstimator
from posert.runtime.observation import Observation
from posert.runtime.pipeline import Pipeline
from posert.runtime.pose import Pose
from posert.runtime.predict.placement import outline_box
from posert.runtime.repeats import is_repeat
from posert.runtime.track.following import follow_boxes, follow_poses, has_worsened, is_better, settled
from posert.runtime.track.state import TrackState

_FORGET_S = 5.0
_SEARCH_EVERY = 3
_BIRTH_SCORE = 0.8  # a search runs many times a second, so one slip in five would soon make a ghost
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
    """Gives objects stable ids and filtered poses, and runs the detector only every `detect_every` frames."""

    def __init__(self, estimator: PoseEstimator, detect_every: int = 15) -> None:
        if detect_every < 1:
            raise InputError(f"detect_every must be at least 1; got {detect_every}.")
        self._estimator, self._detect_every = estimator, detect_every
        self._states: list[TrackState] = []
        self._ids, self._lock = itertools.count(1), ForkSafeLock()
        self._since_search, self._was_given_boxes = 0, False
        self._base_from_camera, self._sweep = np.eye(4), Sweep()

    def update(
        self,
        frame_bgr: Array,
        camera: Camera | None = None,
        time_s: float | None = None,
        *,
        boxes_xyxy: Any = None,
        labels: Sequence[str | None] | None = None,
        depth_m: Array | None = None,
        base_from_camera: Any = None,
    ) -> list[Track]:
        """Take the next frame, captured at `time_s` (by default, now), and return every track, lost ones too.

        For a camera that moves, `base_from_camera` is its 4 x 4 pose in any fixed frame when it took this frame.
        """
        now_s = time.monotonic() if time_s is None else _checked_time(time_s)
        observation = self._estimator.observe(frame_bgr, camera, depth_m, guess_camera=True)
        boxes, objects = self._estimator.checked_boxes(boxes_xyxy, labels)
        with self._lock, self._estimator.pipeline() as pipeline:
            if base_from_camera is not None:
                self._base_from_camera = checked_transform(base_from_camera, "base_from_camera")
            self._was_given_boxes |= boxes is not None
            measured = self._follow(pipeline, observation, now_s, has_boxes=boxes is not None)
            if boxes is not None:
                self._adopt(
                    pipeline.in_boxes(observation, boxes, objects, _fitted(measured)), measured, observation, now_s
                )
            else:
                is_due, known = self._is_search_due(measured), _fitted(measured)
                leads = self._sweep.advance(pipeline.refine, pipeline.sought, observation, known, is_due=is_due)
                if is_due:
                    self._adopt(self._search(pipeline, observation, measured, leads), measured, observation, now_s)
                elif leads:
                    self._adopt(pipeline.confirm(observation, leads, known), measured, observation, now_s)
            for state in self._states:
                if state in measured:
                    if not state.measurements:
                        measured[state] = settled(pipeline, observation, measured[state])
                    state.measure(measured[state], observation, self._base_from_camera, now_s)
                else:
                    state.miss()
            self._states = [s for s in self._states if s.misses < 2 or abs(now_s - s.seen_s) < _FORGET_S]
            return [Track(s.id, "lost" if s.misses else "tracked", s.pose, s.raw, s.seen_s) for s in self._states]

    def _follow(
        self, pipeline: Pipeline, observation: Observation, now_s: float, *, has_boxes: bool
    ) -> dict[TrackState, Estimate]:
        """Measure each object where it is expected. Of two tracks that settle on one thing, the nearer keeps it."""
        states = [state for state in self._states if abs(now_s - state.seen_s) < _FORGET_S]
        found = follow_poses(pipeline, observation, [s for s in states if s.last.fit], self._base_from_camera, now_s)
        if not has_boxes:
            found |= follow_boxes(pipeline, observation, [s for s in states if not s.last.fit], now_s)
        claims = (
            {state: (state.misses, self._sizes_away(state, each, observation, now_s)) for state, each in found.items()}
            if len(found) > 1
            else {}
        )
        measured: dict[TrackState, Estimate] = {}
        for state in sorted(found, key=lambda state: claims.get(state, ())):
            if not any(is_repeat(found[state], other) for other in measured.values()):
                measured[state] = found[state]
        return measured

    def _is_search_due(self, measured: dict[TrackState, Estimate]) -> bool:
        self._since_search += 1
        missing = [state for state in self._states if state not in measured]
        is_new_loss = any(not state.misses for state in missing)
        # A fit that is suddenly worse may be of another side of the object.
        is_new_loss |= any(has_worsened(state.last, estimate) for state, estimate in measured.items())
        period = min(_SEARCH_EVERY, self._detect_every) if missing else self._detect_every
        if measured and not is_new_loss and self._since_search < period:
            return False
        self._since_search = 0
        return True

    def _search(
        self, pipeline: Pipeline, observation: Observation, measured: dict[TrackState, Estimate], leads: list[Estimate]
    ) -> list[Estimate]:
        """Detect, and ask the codebook about every refined track, so that a wrong side does not last."""
        known = _fitted(measured)
        detected = pipeline.detect(observation) if pipeline.find or not self._was_given_boxes else []
        found = pipeline.confirm(observation, detected + leads, known)
        asked = [
            measured.get(state) or state.lead or state.last
            for state in self._states
            if state.last.fit and (state in measured or state.misses % _SEARCH_EVERY == 0)
        ]
        asked = [each for each in asked if not any(each.obj is other.obj and is_repeat(each, other) for other in found)]
        boxes = np.array([each.box_xyxy for each in asked]).reshape(-1, 4)
        objects = np.array([pipeline.model.objects.index(each.obj) for each in asked], np.int32)
        return found + pipeline.in_boxes(observation, boxes, objects, known)

    def _adopt(
        self, found: list[Estimate], measured: dict[TrackState, Estimate], observation: Observation, now_s: float
    ) -> None:
        """Give each new estimate to the track that it corrects, to a missing one within reach, or to a new one."""
        fresh: list[Estimate] = []
        for estimate in sorted((each for each in found if _is_good(each)), key=lambda each: -each.score):
            estimate.box_xyxy = outline_box(estimate, observation) if estimate.fit else estimate.box_xyxy
            if same := [state for state, other in measured.items() if is_repeat(estimate, other)]:
                if is_better(estimate, measured[same[0]]):
                    del measured[same[0]]
                    fresh.append(estimate)
            elif not any(is_repeat(estimate, other) for other in fresh):
                fresh.append(estimate)
        waiting = [state for state in self._states if state not in measured]
        room = np.array([[self._room(state, each, observation, now_s) for each in fresh] for state in waiting])
        pairs = box_geometry.match(room.reshape(len(waiting), len(fresh)), 0)
        measured |= {waiting[row]: fresh[column] for row, column in pairs.items()}
        for column, estimate in enumerate(fresh):
            if column not in pairs.values() and (estimate.fit is None or estimate.score >= _BIRTH_SCORE):
                self._states.append(state := TrackState(next(self._ids), estimate))
                measured[state] = estimate

    def _room(self, state: TrackState, estimate: Estimate, observation: Observation, now_s: float) -> float:
        """Return the share of its reach that a track has to spare, if an estimate is its object; negative if not."""
        elapsed_s = abs(now_s - state.seen_s)
        if estimate.obj is not state.last.obj or elapsed_s >= _FORGET_S:
            return -1.0
        # An id never passes to something far away without having been lost first.
        reach = _REACH_SIZES + _REACH_SIZES_PER_S * (elapsed_s if state.misses else min(elapsed_s, 0.25))
        return 1 - self._sizes_away(state, estimate, observation, now_s) / reach

    def _sizes_away(self, state: TrackState, estimate: Estimate, observation: Observation, now_s: float) -> float:
        expected = state.expected(self._base_from_camera, now_s)
        box = outline_box(expected, observation) if expected.fit else expected.box_xyxy
        return float(
            np.linalg.norm(box - estimate.box_xyxy) / (np.sqrt(2) * box.dot(box_geometry.TO_SIZE).max() + 1e-9)
        )


def _is_good(estimate: Estimate) -> bool:
    return estimate.is_found and (estimate.fit is None or estimate.score >= FOUND_SCORE)


def _fitted(measured: dict[TrackState, Estimate]) -> list[Estimate]:
    return [estimate for estimate in measured.values() if estimate.fit]


def _checked_time(time_s: Any) -> float:
    if not isinstance(time_s, int | float | np.number) or not math.isfinite(time_s):
        raise InputError(f"time_s must be a number of seconds, or None for now; got {time_s!r}.")
    return float(time_s)
