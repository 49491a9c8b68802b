"""The frame loop of pose-run."""

from __future__ import annotations

import json
import logging
import sys
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from posert.arrays import Array
from posert.data.sample import Sample
from posert.geometry.camera import Camera
from posert.runtime.estimator import PoseEstimator
from posert.runtime.pose import Pose
from posert.runtime.track.tracker import Tracker
from posert.sources.frames import Cue, Frame, Source
from posert.viz.draw import draw_poses, draw_tracks
from posert.viz.result import Result

if TYPE_CHECKING:
    from posert.rig.workspace import Workspace
    from posert.sources.given_boxes import GivenBoxes
    from posert.sources.recording import Recorder
    from posert.viz.live_page import LivePage
    from posert.viz.saving import Saver

_REMEMBERED_FRAMES = 10_000
_STATUS_EVERY_S = 0.25
_LONGEST_PLAYED_GAP_S = 1.0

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
    base_from_camera: Array | None = None
    workspace: Workspace | None = None
    given: GivenBoxes | None = None
    recorder: Recorder | None = None
    saver: Saver | None = None
    page: LivePage | None = None

    def run(self, most_frames: int | None) -> None:
        """Run until the source ends or the user stops it, and then sum up."""
        tracker = Tracker(self.estimator, live=self.source.is_live) if self.tracks and not self.given else None
        meter = _Meter(self.source)
        try:
            for frame in islice(self._frames(), most_frames):
                began, frame, rows = time.monotonic(), self._with_camera(frame), list[Sample]()
                if self.given:
                    frame, rows = self.given.complete(frame)
                cue = self._cue(frame, tracker) if tracker else Cue()
                if self.recorder:  # first, so that a frame on which the run fails is there to look into
                    self.recorder.add(frame, rows, cue)
                result = self._in_workspace(self._estimate(frame, rows, tracker, cue))
                age_ms = meter.add(began, frame)
                result = result._replace(age_ms=age_ms if self.source.is_live else None)
                meter.print_with_status(json.dumps(result.to_dict()) if self.as_json else result.to_text())
                camera = (rows[0].camera if rows else None) or frame.camera
                draw = partial(self._draw, result, camera, f"{meter.fps:.0f} fps")
                if self.saver:
                    self.saver.add(frame, draw)
                if self.page:
                    self.page.show(draw, result.to_dict, frame if self.source.is_live else None)
        except KeyboardInterrupt:
            pass
        finally:
            if meter.frames:
                _log.info("%s", meter.summary())

    def _frames(self) -> Iterator[Frame]:
        """The frames that the model can use. For the live page, a file is played at its own pace."""
        needs_depth = self.estimator.model.settings.rgbd and self.source.has_depth and not self.given
        if needs_depth:
            _log.info("This model needs depth, so it passes over any frame that has none")
        shown_at, shown_s = time.monotonic(), None
        for frame in self.source:
            if needs_depth and frame.depth_m is None:
                continue
            if self.page and not self.source.is_live and frame.time_s is not None:
                gap_s = 0 if shown_s is None else min(frame.time_s - shown_s, _LONGEST_PLAYED_GAP_S)
                time.sleep(max(shown_at + gap_s - time.monotonic(), 0))
                shown_at, shown_s = time.monotonic(), frame.time_s
            yield frame

    def _with_camera(self, frame: Frame) -> Frame:
        """Intrinsics that the user gives come before the source's own."""
        height, width = frame.image_bgr.shape[:2]
        if self.fov_deg is not None:
            return frame._replace(camera=Camera.from_fov(self.fov_deg, width, height))
        if self.camera is None:
            return frame
        camera = frame.oriented(self.camera)
        if camera.width is None and self.source.is_sequence:  # so that a later change of size is rescaled or refused
            self.camera = camera = replace(camera, width=width, height=height)
        return frame._replace(camera=camera)

    def _cue(self, frame: Frame, tracker: Tracker) -> Cue:
        """A recording repeats the timing of its searches, and the boxes that were dragged."""
        cue = self.source.cues.get(frame.index) or Cue(tracker.search_timing(frame.time_s or 0.0))
        dragged = self.page.dragged_boxes(frame.image_bgr) if self.page else None
        return cue if dragged is None else cue._replace(boxes_xyxy=dragged)

    def _estimate(self, frame: Frame, rows: list[Sample], tracker: Tracker | None, cue: Cue) -> Result:
        image, camera, depth_m, tracks = frame.image_bgr, frame.camera, frame.depth_m if frame.camera else None, None
        if self.given:
            poses = self.given.estimate(self.estimator, frame, rows)
        elif tracker is None:
            poses = self.estimator.estimate(image, camera=camera, depth_m=depth_m)
        else:
            time_s = frame.index / self.source.fps if frame.time_s is None else frame.time_s
            tracks = tracker.update(
                image, camera, time_s, boxes_xyxy=cue.boxes_xyxy, depth_m=depth_m, timing=cue.timing
            )
            poses = [track.pose for track in tracks if track.state == "tracked"]
        return Result(frame, poses, tracks, self.base_from_camera)

    def _in_workspace(self, result: Result) -> Result:
        if (workspace := self.workspace) is None:
            return result

        def is_inside(pose: Pose) -> bool:
            if (matrix := pose.matrix) is None:
                return False
            placed = matrix if self.base_from_camera is None else self.base_from_camera.dot(matrix)
            return workspace.holds(placed, self.estimator.bounds_m.get(pose.label or "", np.zeros((2, 3))))

        tracks = result.tracks and [track for track in result.tracks if is_inside(track.pose)]
        return result._replace(poses=list(filter(is_inside, result.poses)), tracks=tracks)

    def _draw(self, result: Result, camera: Camera | None, caption: str) -> Array:
        image, shapes = result.frame.image_bgr, self.estimator.shapes
        if result.tracks is not None:
            return draw_tracks(image, result.tracks, camera, shapes, caption)
        return draw_poses(image, result.poses, camera, caption=caption, shapes=shapes)


class _Meter:
    """Counts frames, and keeps the timings of the latest."""

    def __init__(self, source: Source) -> None:
        self._source, self._on_terminal = source, sys.stderr.isatty()
        self.frames, self.fps = 0, 0.0
        self._timings_ms = deque[tuple[float, float]](maxlen=_REMEMBERED_FRAMES)
        self._ends = deque([time.monotonic()], maxlen=30)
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
        source, ranked = self._source, np.sort(self._timings_ms, 0)  # np.percentile would first import numpy.ma
        (p50, age_p50), (p99, age_p99) = (ranked[round(share * (len(ranked) - 1))] for share in (0.5, 0.99))
        text = f"{self.frames} frames, {source.dropped} dropped, {source.skipped} unreadable; "
        text += f"p50 {p50:.1f} ms, p99 {p99:.1f} ms"
        live = f"; frame age p50 {age_p50:.1f} ms, p99 {age_p99:.1f} ms; {source.reconnects} reconnects"
        return text + live * source.is_live
