"""The frame loop of pose-run."""

from __future__ import annotations

import json
import logging
import sys
import time
from collections import deque
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from posert.geometry import rotations
from posert.geometry.camera import Camera
from posert.runtime.estimator import PoseEstimator
from posert.runtime.pose import Pose
from posert.runtime.track.tracker import Track, Tracker
from posert.sources.frames import Frame, Source
from posert.sources.given_boxes import GivenBoxes
from posert.viz.draw import draw_poses

if TYPE_CHECKING:
    from posert.viz.live_page import LivePage
    from posert.viz.saving import Saver

_REMEMBERED_FRAMES = 10_000
_STATUS_EVERY_S = 0.25

_log = logging.getLogger(__name__)


@dataclass
class Loop:
    """Takes each frame to the estimator or the tracker, and the result to every output."""

    estimator: PoseEstimator
    source: Source
    camera: Camera | None
    fov_deg: float | None
    tracks: bool
    as_json: bool
    given: GivenBoxes | None = None
    saver: Saver | None = None
    page: LivePage | None = None

    def run(self, most_frames: int | None) -> None:
        """Run until the source ends or the user stops it, and then sum up."""
        tracker, meter = Tracker(self.estimator) if self.tracks else None, _Meter(self.source)
        try:
            for frame in islice(self.source, most_frames):
                if self.page and self.source.is_sequence and not self.source.is_live:  # play a file at its own pace
                    time.sleep(max(meter.began_at + (frame.time_s or 0) - time.monotonic(), 0))
                began = time.monotonic()
                poses, tracks, camera = self._estimate(frame, tracker)
                age_ms = meter.add(began, frame)
                describe = partial(_record, frame, poses, tracks, age_ms if self.source.is_live else None)
                draw = partial(
                    draw_poses, frame.image_bgr, poses, camera, self.estimator.bounds_m, f"{meter.fps:.0f} fps"
                )
                if self.saver:
                    self.saver.add(frame, draw)
                if self.page:
                    self.page.show(draw, describe)
                meter.print_with_status(json.dumps(describe()) if self.as_json else _as_text(frame, poses, tracks))
        except KeyboardInterrupt:
            pass
        finally:
            if meter.frames:
                _log.info("%s", meter.summary())

    def _estimate(self, frame: Frame, tracker: Tracker | None) -> tuple[list[Pose], list[Track] | None, Camera | None]:
        image, camera = frame.image_bgr, self.camera or frame.camera
        if self.fov_deg is not None:
            camera = Camera.from_fov(self.fov_deg, image.shape[1], image.shape[0])
        depth_m = frame.depth_m if camera else None
        if self.given:
            poses, camera = self.given.estimate(self.estimator, frame, camera)
            return poses, None, camera
        if tracker is None:
            return self.estimator.estimate(image, camera=camera, depth_m=depth_m), None, camera
        time_s = frame.index / self.source.fps if frame.time_s is None else frame.time_s
        tracks = tracker.update(image, camera, time_s, depth_m=depth_m)
        return [track.pose for track in tracks if track.state == "tracked"], tracks, camera


def _record(frame: Frame, poses: list[Pose], tracks: list[Track] | None, age_ms: float | None) -> dict[str, Any]:
    record: dict[str, Any] = {"frame": frame.index, "source": frame.source, "time_s": frame.time_s}
    if age_ms is not None:
        record["age_ms"] = round(age_ms, 2)
    if tracks is None:
        return record | {"poses": [pose.to_dict() for pose in poses]}
    return record | {
        "poses": [
            track.pose.to_dict() | {"id": track.id, "raw": track.raw and track.raw.to_dict()}
            for track in tracks
            if track.state == "tracked"
        ],
        "lost": [{"id": track.id, "label": track.pose.label} for track in tracks if track.state == "lost"],
    }


def _as_text(frame: Frame, poses: list[Pose], tracks: list[Track] | None) -> str:
    place = f"frame {frame.index}" if frame.time_s is not None else frame.source
    names = [f"#{track.id} " for track in tracks or () if track.state == "tracked"] or [""] * len(poses)
    lines = []
    for name, pose in zip(names, poses, strict=True):
        angles = "azimuth {:5.1f} elevation {:5.1f} theta {:6.1f}".format(*rotations.to_angles(pose.quaternion_xyzw))
        position = "" if pose.translation_m is None else "  at {:.3f} {:.3f} {:.3f} m".format(*pose.translation_m)
        lines.append(f"{place}: {name}{pose.label or 'unknown'} {pose.score:.2f}  {angles}{position}")
    lines += [f"{place}: #{track.id} {track.pose.label} lost" for track in tracks or () if track.state == "lost"]
    return "\n".join(lines) or f"{place}: nothing found"


class _Meter:
    """Counts frames, and keeps the timings of the latest."""

    def __init__(self, source: Source) -> None:
        self._source, self._on_terminal = source, sys.stderr.isatty()
        self.frames, self.fps, self.began_at = 0, 0.0, time.monotonic()
        self._timings_ms = deque[tuple[float, float]](maxlen=_REMEMBERED_FRAMES)
        self._ends = deque([self.began_at], maxlen=30)
        self._status, self._status_at = "", 0.0

    def add(self, began: float, frame: Frame) -> float:
        """Note a finished frame, and return its age in milliseconds."""
        self._ends.append(now := time.monotonic())
        self.frames, self.fps = self.frames + 1, (len(self._ends) - 1) / (now - self._ends[0])
        self._timings_ms.append(((now - began) * 1000, (now - frame.arrived_at) * 1000))
        return self._timings_ms[-1][1]

    def print_with_status(self, result: str) -> None:
        """Print a result, and on a terminal keep a status line below it."""
        if self._on_terminal:
            sys.stderr.write("\r\x1b[K")
            sys.stderr.flush()
        sys.stdout.write(result + "\n")
        sys.stdout.flush()
        if self._on_terminal:
            if self._ends[-1] - self._status_at > _STATUS_EVERY_S:
                took_ms, age_ms = self._timings_ms[-1]
                self._status = f"{self.frames} frames, {self._source.dropped} dropped, {self.fps:.0f} fps, "
                self._status += f"{took_ms:.1f} ms each, {age_ms:.0f} ms old"
                self._status_at = self._ends[-1]
            sys.stderr.write(self._status)
            sys.stderr.flush()

    def summary(self) -> str:
        """Describe the whole run."""
        source, ((p50, age_p50), (p99, age_p99)) = self._source, np.percentile(self._timings_ms, [50, 99], axis=0)
        text = f"{self.frames} frames, {source.dropped} dropped, {source.skipped} unreadable; "
        text += f"p50 {p50:.1f} ms, p99 {p99:.1f} ms"
        live = f"; frame age p50 {age_p50:.1f} ms, p99 {age_p99:.1f} ms; {source.reconnects} reconnects"
        return text + live * source.is_live
