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


@dataclass
class _Life:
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
        self._symmetries = {known.entry.label: known.entry.symmetry for known in estimator.model.objects}
        self._lives: list[_Life] = []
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
            active = [life for life in self._lives if not life.is_lost]
            due = self._detect_every if len(active) == len(self._lives) else min(_SEARCH_EVERY, self._detect_every)
            self._since_detection += 1
            found: list[Pose] = []
            measured: dict[int, Pose] = {}
            if boxes_xyxy is not None or not active or self._since_detection >= due:
                found = self._estimator.estimate(frame_bgr, boxes_xyxy, labels, camera, depth_m)
                found, self._since_detection = [pose for pose in found if pose.label is not None], 0
                measured = _associate(active, found, near=True)
            pending = [life for life in active if life.id not in measured]
            if pending and boxes_xyxy is None and self._estimator.can_follow:
                expected, names = [life.box + life.drift for life in pending], [life.label for life in pending]
                followed = self._estimator.follow(frame_bgr, expected, names, camera, depth_m)
                measured = _distinct(
                    measured | {life.id: pose for life, pose in zip(pending, followed, strict=True) if pose.label}
                )
            if found:
                self._adopt(
                    [pose for pose in found if not any(_is_same(pose, taken) for taken in measured.values())],
                    measured,
                    now_s,
                )
            self._advance(measured, now_s)
            return [Track(life.id, "lost" if life.is_lost else "tracked", life.pose, life.raw) for life in self._lives]

    def _adopt(self, poses: list[Pose], measured: dict[int, Pose], now_s: float) -> None:
        """Give unexplained poses to the nearest track of their label that has none, or else to new tracks."""
        waiting = [life for life in self._lives if life.id not in measured]
        regained = _associate(waiting, poses, near=False)
        for life in waiting:
            life.is_fresh |= life.id in regained and life.is_lost
        measured |= regained
        for pose in poses:
            if pose.label is not None and not any(pose is taken for taken in regained.values()):
                self._lives.append(_Life(next(self._ids), pose.label, self._symmetries[pose.label], pose, now_s))
                measured[self._lives[-1].id] = pose

    def _advance(self, measured: dict[int, Pose], now_s: float) -> None:
        elapsed_s = now_s - self._time_s if now_s > self._time_s else 1 / 30
        self._time_s = now_s
        for life in self._lives:
            life.raw = measured.get(life.id)
            if life.raw is None:
                life.misses += 1
            else:
                life.drift = life.drift * 0 if life.is_fresh else _drift(life, life.raw.box_xyxy)
                life.box, life.misses, life.seen_s = life.raw.box_xyxy.copy(), 0, now_s
        self._lives = [life for life in self._lives if not life.is_lost or abs(now_s - life.seen_s) < _FORGET_S]
        if seen := [(life, life.raw) for life in self._lives if life.raw is not None]:
            _filter(seen, min(elapsed_s, 10.0))


def _drift(life: _Life, box_xyxy: Array) -> Array:
    """Return how far the box is expected to move by the next frame. Its size is left alone."""
    moved = box_xyxy - life.box
    drift: Array = 0.4 * life.drift + 0.25 * (moved + moved[[2, 3, 0, 1]])
    return drift


def _associate(lives: Sequence[_Life], poses: Sequence[Pose], *, near: bool) -> dict[int, Pose]:
    """Pair tracks with poses of their label: by overlap if `near`, else by distance, however far."""
    if not lives or not poses:
        return {}
    expected, boxes = np.array([life.box + life.drift for life in lives]), np.array([pose.box_xyxy for pose in poses])
    affinity = box_geometry.iou(expected, boxes) if near else 1 + 1 / (1 + np.abs(expected[:, None] - boxes).sum(2))
    pairs = box_geometry.match(affinity * [[life.label == pose.label for pose in poses] for life in lives], 0.2)
    return {lives[row].id: poses[column] for row, column in pairs.items()}


def _is_same(a: Pose, b: Pose) -> bool:
    return a is b or (a.label == b.label and box_geometry.iou(a.box_xyxy[None], b.box_xyxy[None])[0, 0] > 0.6)


def _distinct(measured: dict[int, Pose]) -> dict[int, Pose]:
    """Where two tracks have settled on one object, keep the first."""
    kept: dict[int, Pose] = {}
    for number, pose in measured.items():
        if not any(_is_same(pose, other) for other in kept.values()):
            kept[number] = pose
    return kept


def _filter(seen: Sequence[tuple[_Life, Pose]], elapsed_s: float) -> None:
    """Update the filtered pose of every track that has a measurement."""
    measured = np.empty((len(seen), 7))
    for row, (life, raw) in zip(measured, seen, strict=True):
        row[:4] = raw.quaternion_xyzw
        row[4:] = (0, 0, 1) if raw.translation_m is None else raw.translation_m + raw.rotation @ life.symmetry.centre_m
        if len(life.symmetry.sampled_xyzw) > 1:
            row[:4] = life.symmetry.nearest(row[:4], life.pose.quaternion_xyzw)
        cosine = row[:4] @ life.state[0, :4]
        # One wild frame is ignored; a second in a row is believed.
        life.is_fresh |= life.has_jumped and abs(cosine) < _JUMP_COSINE
        life.has_jumped = not life.is_fresh and abs(cosine) < _JUMP_COSINE
        if life.is_fresh or (raw.translation_m is None) != (life.pose.translation_m is None):
            life.state, life.is_fresh = np.stack([row, row * 0]), False
        elif life.has_jumped:
            row[:4] = life.state[0, :4]
        elif cosine < 0:
            row[:4] *= -1
    states = np.array([life.state for life, _ in seen])
    turning, moving = np.s_[:, :, :4], np.s_[:, :, 4:]
    for part, new, to_rad in (
        (turning, measured[:, :4], 2.0),
        (moving, measured[:, 4:], [8, 8, 2] / np.abs(measured[:, 6:])),
    ):
        states[part][:, 0], states[part][:, 1] = smooth(states[part][:, 0], states[part][:, 1], new, to_rad, elapsed_s)
    states[:, 0, :4] = rotations.normalise(states[:, 0, :4])
    quaternions = states[:, 0, :4] * np.copysign(1, states[:, 0, 3:4])
    for (life, raw), state, quaternion, rotation in zip(
        seen, states, quaternions, rotations.to_matrix(quaternions), strict=True
    ):
        translation = None if raw.translation_m is None else state[0, 4:] - rotation @ life.symmetry.centre_m
        life.state, life.pose = (
            state,
            Pose(raw.label, raw.score, raw.box_xyxy.copy(), rotation.copy(), quaternion.copy(), translation),
        )
