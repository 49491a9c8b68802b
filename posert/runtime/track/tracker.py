"""Following objects from frame to frame."""

from __future__ import annotations

import itertools
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from posert.arrays import Array
from posert.errors import InputError
from posert.geometry import boxes as box_geometry
from posert.geometry import rotations
from posert.geometry.camera import Camera
from posert.geometry.symmetry import Symmetry
from posert.runtime.estimator import PoseEstimator
from posert.runtime.pose import Pose
from posert.runtime.track.smoothing import smooth

_MISSES_TO_LOSE = 2
_FORGET_S = 5.0
_SEARCH_EVERY = 3
_JUMP_COSINE = np.cos(np.radians(45) / 2)


@dataclass(frozen=True, slots=True)
class Track:
    """One object over time."""

    id: int
    state: Literal["tracked", "lost"]
    pose: Pose
    """Filtered. For a lost track, the last one known."""
    raw: Pose | None
    """This frame's measurement, if there was one."""
    time_s: float
    """When the frame behind `pose` was captured."""


@dataclass
class TrackState:
    id: int
    label: str
    symmetry: Symmetry
    pose: Pose
    seen_s: float
    raw: Pose | None = None
    misses: int = 0
    is_fresh: bool = True
    has_jumped: bool = False
    box: Array = field(default_factory=lambda: np.zeros(4))
    drift: Array = field(default_factory=lambda: np.zeros(4))
    state: Array = field(default_factory=lambda: np.zeros((2, 7)))
    """The filter's quaternion and the position of the centre of symmetry; then their velocities."""

    @property
    def is_lost(self) -> bool:
        return self.misses >= _MISSES_TO_LOSE


class Tracker:
    """Gives objects stable ids and filtered poses, and runs the detector only every `detect_every` frames."""

    def __init__(self, estimator: PoseEstimator, detect_every: int = 15) -> None:
        if detect_every < 1:
            raise InputError(f"detect_every must be at least 1; got {detect_every}.")
        self._estimator, self._detect_every = estimator, detect_every if estimator.can_follow else 1
        self._symmetries = {obj.spec.label: obj.spec.symmetry for obj in estimator.model.objects}
        self._track_states: list[TrackState] = []
        self._ids, self._lock = itertools.count(1), threading.Lock()
        self._since_detection, self._time_s = 0, -np.inf

    def update(
        self,
        frame_bgr: Array,
        camera: Camera | None = None,
        time_s: float | None = None,
        *,
        boxes_xyxy: Any = None,
        labels: Sequence[str | None] | None = None,
        depth_m: Array | None = None,
    ) -> list[Track]:
        """Take the next frame, captured at `time_s` (by default, now), and return every track, lost ones too."""
        with self._lock:
            now_s = time.monotonic() if time_s is None else time_s
            active = [track_state for track_state in self._track_states if not track_state.is_lost]
            due = (
                self._detect_every if len(active) == len(self._track_states) else min(_SEARCH_EVERY, self._detect_every)
            )
            self._since_detection += 1
            found: list[Pose] = []
            measured: dict[int, Pose] = {}
            if boxes_xyxy is not None or not active or self._since_detection >= due:
                found = self._estimator.estimate(frame_bgr, boxes_xyxy, labels, camera, depth_m)
                found, self._since_detection = [pose for pose in found if pose.label is not None], 0
                measured = _associate(active, found, near=True)
            pending = [track_state for track_state in active if track_state.id not in measured]
            if pending and boxes_xyxy is None and self._estimator.can_follow:
                expected, names = (
                    [track_state.box + track_state.drift for track_state in pending],
                    [track_state.label for track_state in pending],
                )
                followed = self._estimator.follow(frame_bgr, expected, names, camera, depth_m)
                measured = _distinct(
                    measured
                    | {track_state.id: pose for track_state, pose in zip(pending, followed, strict=True) if pose.label}
                )
            if found:
                self._adopt(
                    [pose for pose in found if not any(_is_same(pose, taken) for taken in measured.values())],
                    measured,
                    now_s,
                )
            self._advance(measured, now_s)
            return [
                Track(
                    track_state.id,
                    "lost" if track_state.is_lost else "tracked",
                    track_state.pose,
                    track_state.raw,
                    track_state.seen_s,
                )
                for track_state in self._track_states
            ]

    def _adopt(self, poses: list[Pose], measured: dict[int, Pose], now_s: float) -> None:
        """Give unexplained poses to the nearest track of their label that has none, or else to new tracks."""
        waiting = [track_state for track_state in self._track_states if track_state.id not in measured]
        regained = _associate(waiting, poses, near=False)
        for track_state in waiting:
            track_state.is_fresh |= track_state.id in regained and track_state.is_lost
        measured |= regained
        for pose in poses:
            if pose.label is not None and not any(pose is taken for taken in regained.values()):
                self._track_states.append(
                    TrackState(next(self._ids), pose.label, self._symmetries[pose.label], pose, now_s)
                )
                measured[self._track_states[-1].id] = pose

    def _advance(self, measured: dict[int, Pose], now_s: float) -> None:
        elapsed_s = now_s - self._time_s if now_s > self._time_s else 1 / 30
        self._time_s = now_s
        for track_state in self._track_states:
            track_state.raw = measured.get(track_state.id)
            if track_state.raw is None:
                track_state.misses += 1
            else:
                track_state.drift = (
                    track_state.drift * 0 if track_state.is_fresh else _drift(track_state, track_state.raw.box_xyxy)
                )
                track_state.box, track_state.misses, track_state.seen_s = track_state.raw.box_xyxy.copy(), 0, now_s
        self._track_states = [
            track_state
            for track_state in self._track_states
            if not track_state.is_lost or abs(now_s - track_state.seen_s) < _FORGET_S
        ]
        if seen := [
            (track_state, track_state.raw) for track_state in self._track_states if track_state.raw is not None
        ]:
            _filter(seen, min(elapsed_s, 10.0))


def _drift(track_state: TrackState, box_xyxy: Array) -> Array:
    """Return how far the box is expected to move by the next frame. Its size is left alone."""
    moved = box_xyxy - track_state.box
    drift: Array = 0.4 * track_state.drift + 0.25 * (moved + moved[[2, 3, 0, 1]])
    return drift


def _associate(track_states: Sequence[TrackState], poses: Sequence[Pose], *, near: bool) -> dict[int, Pose]:
    """Pair tracks with poses of their label: by overlap if `near`, else by distance, however far."""
    if not track_states or not poses:
        return {}
    expected, boxes = (
        np.array([track_state.box + track_state.drift for track_state in track_states]),
        np.array([pose.box_xyxy for pose in poses]),
    )
    affinity = box_geometry.iou(expected, boxes) if near else 1 + 1 / (1 + np.abs(expected[:, None] - boxes).sum(2))
    pairs = box_geometry.match(
        affinity * [[track_state.label == pose.label for pose in poses] for track_state in track_states], 0.2
    )
    return {track_states[row].id: poses[column] for row, column in pairs.items()}


def _is_same(a: Pose, b: Pose) -> bool:
    return a is b or (a.label == b.label and box_geometry.iou(a.box_xyxy[None], b.box_xyxy[None])[0, 0] > 0.6)


def _distinct(measured: dict[int, Pose]) -> dict[int, Pose]:
    """Where two tracks have settled on one object, keep the first."""
    kept: dict[int, Pose] = {}
    for number, pose in measured.items():
        if not any(_is_same(pose, other) for other in kept.values()):
            kept[number] = pose
    return kept


def _filter(seen: Sequence[tuple[TrackState, Pose]], elapsed_s: float) -> None:
    """Update the filtered pose of every track that has a measurement."""
    measured = np.empty((len(seen), 7))
    for row, (track_state, raw) in zip(measured, seen, strict=True):
        row[:4] = raw.quaternion_xyzw
        row[4:] = (
            (0, 0, 1) if raw.translation_m is None else raw.translation_m + raw.rotation @ track_state.symmetry.centre_m
        )
        if len(track_state.symmetry.sampled_xyzw) > 1:
            row[:4] = track_state.symmetry.nearest(row[:4], track_state.pose.quaternion_xyzw)
        cosine = row[:4] @ track_state.state[0, :4]
        # One wild frame is ignored; a second in a row is believed.
        track_state.is_fresh |= track_state.has_jumped and abs(cosine) < _JUMP_COSINE
        track_state.has_jumped = not track_state.is_fresh and abs(cosine) < _JUMP_COSINE
        if track_state.is_fresh or (raw.translation_m is None) != (track_state.pose.translation_m is None):
            track_state.state, track_state.is_fresh = np.stack([row, row * 0]), False
        elif track_state.has_jumped:
            row[:4] = track_state.state[0, :4]
        elif cosine < 0:
            row[:4] *= -1
    states = np.array([track_state.state for track_state, _ in seen])
    turning, moving = np.s_[:, :, :4], np.s_[:, :, 4:]
    for part, new, to_rad in (
        (turning, measured[:, :4], 2.0),
        (moving, measured[:, 4:], [8, 8, 2] / np.abs(measured[:, 6:])),
    ):
        states[part][:, 0], states[part][:, 1] = smooth(states[part][:, 0], states[part][:, 1], new, to_rad, elapsed_s)
    states[:, 0, :4] = rotations.normalise(states[:, 0, :4])
    quaternions = states[:, 0, :4] * np.copysign(1, states[:, 0, 3:4])
    for (track_state, raw), state, quaternion, rotation in zip(
        seen, states, quaternions, rotations.to_matrix(quaternions), strict=True
    ):
        translation = None if raw.translation_m is None else state[0, 4:] - rotation @ track_state.symmetry.centre_m
        track_state.state, track_state.pose = (
            state,
            Pose(raw.label, raw.score, raw.box_xyxy.copy(), rotation.copy(), quaternion.copy(), translation),
        )
