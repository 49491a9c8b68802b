"""RealSense cameras and their recordings, through pyrealsense2."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from posert.data.images import depth_in_metres
from posert.errors import SourceError
from posert.geometry.camera import Camera
from posert.sources.frames import Frame, Source

try:
    import pyrealsense2 as rs
except ImportError as error:
    raise SourceError(
        f'RealSense needs pyrealsense2 ({error}). In the posert folder, run: pip install ".[realsense]"'
    ) from error

_POLL_S = 0.1
_TO_BGR = {
    rs.format.rgb8: cv2.COLOR_RGB2BGR,
    rs.format.rgba8: cv2.COLOR_RGBA2BGR,
    rs.format.bgra8: cv2.COLOR_BGRA2BGR,
    rs.format.yuyv: cv2.COLOR_YUV2BGR_YUYV,
    rs.format.uyvy: cv2.COLOR_YUV2BGR_UYVY,
    rs.format.y8: cv2.COLOR_GRAY2BGR,
}


def camera_of(intrinsics: Any) -> Camera:
    """Return librealsense's intrinsics as ours."""
    coefficients = tuple(intrinsics.coeffs)
    if intrinsics.model == rs.distortion.ftheta:
        raise SourceError("This RealSense stream has an F-theta lens, which posert has no model of.")
    # For all three kinds of Brown-Conrady, "inverse" too, the library's coefficients map rays to pixels as OpenCV's do.
    is_fisheye = intrinsics.model == rs.distortion.kannala_brandt4
    distortion = () if intrinsics.model == rs.distortion.none else coefficients[: 4 if is_fisheye else 5]
    pinhole = intrinsics.fx, intrinsics.fy, intrinsics.ppx, intrinsics.ppy
    return Camera(*pinhole, distortion, intrinsics.width, intrinsics.height, is_fisheye)


class _Pipeline(Source):
    """Each colour frame once, with the depth that was taken with it, aligned to it."""

    is_sequence = has_camera = True

    def __init__(self, name: str, context: Any, config: Any, depth: bool, timeout_s: float) -> None:
        self._name, self._pipeline, self._timeout_s = name, rs.pipeline(context), timeout_s
        self._align = rs.align(rs.stream.color)
        profile = config.resolve(self._pipeline)
        self._playback = profile.get_device().as_playback() if self.paths else None
        if self._playback is not None:  # it would play while the streams are still starting, and lose those frames
            self._playback.set_real_time(False)
            self._playback.pause()
        streams = {stream.stream_type(): stream for stream in profile.get_streams()}
        if (colour := streams.get(rs.stream.color)) is None or colour.format() not in (rs.format.bgr8, *_TO_BGR):
            raise SourceError(f"{name} has no colour stream in RGB, BGR or YUV. Record it with one.")
        self._camera = camera_of(colour.as_video_stream_profile().get_intrinsics())
        self.fps, self.has_depth = float(colour.fps()) or self.fps, depth and rs.stream.depth in streams
        self._pipeline.start(config)
        if self._playback is not None:
            self._playback.resume()

    def __iter__(self) -> Iterator[Frame]:
        first_ms = None
        for index, frames in enumerate(self._matched()):
            arrived_at, colour, depth_m, unit_m = time.monotonic(), frames.get_color_frame(), None, 0.001
            first_ms = colour.timestamp if first_ms is None else first_ms
            # Depth from another moment would pull a moving object's pose back to where it was.
            if self.has_depth and self._frames_apart(frames) < 1.1:
                unit_m = frames.get_depth_frame().get_units()
                depth_m = depth_in_metres(np.asarray(self._align.process(frames).get_depth_frame().get_data()), unit_m)
            pixels, layout = np.asarray(colour.get_data()), colour.profile.format()
            pixels = pixels.view(np.uint8).reshape(colour.height, colour.width, -1)
            image = cv2.cvtColor(pixels, _TO_BGR[layout]) if layout in _TO_BGR else pixels.copy()
            time_s = (colour.timestamp - first_ms) / 1000
            yield Frame(index, self._name, image, time_s, arrived_at, depth_m, self._camera, unit_m)

    def _matched(self) -> Iterator[Any]:
        """The library repeats a stream's last frame until it has a newer one, so one frame may come in two sets."""
        number, waiting = None, None
        for frames in self._sets():
            if not (colour := frames.get_color_frame()):
                continue
            if colour.frame_number != number:
                if waiting is not None:
                    yield waiting
                number, waiting = colour.frame_number, frames
            elif waiting is not None:
                waiting = min(waiting, frames, key=self._frames_apart)
            if waiting is not None and (not self.has_depth or self._frames_apart(waiting) <= 0.55):
                yield waiting
                waiting = None
        if waiting is not None and self.paths:
            yield waiting

    def _frames_apart(self, frames: Any) -> float:
        colour, depth = frames.get_color_frame(), frames.get_depth_frame()
        if not depth:
            return float("inf")
        apart_ms = colour.timestamp - depth.timestamp
        if colour.frame_timestamp_domain != depth.frame_timestamp_domain:
            arrival = rs.frame_metadata_value.time_of_arrival
            apart_ms = colour.get_frame_metadata(arrival) - depth.get_frame_metadata(arrival)
        return float(abs(apart_ms) * (min(self.fps, depth.profile.fps()) or self.fps) / 1000)

    def _sets(self) -> Iterator[Any]:
        silent_s = 0.0
        while silent_s < self._timeout_s:
            has_ended = self._playback is not None and self._playback.current_status() == rs.playback_status.stopped
            has_come, frames = self._pipeline.try_wait_for_frames(int(_POLL_S * 1000))
            silent_s = 0.0 if has_come else silent_s + _POLL_S
            if has_come:
                yield frames
            elif has_ended:
                return

    def close(self) -> None:
        with suppress(RuntimeError):  # already stopped, or unplugged
            self._pipeline.stop()


class RealSenseCamera(_Pipeline):
    """One connection to a camera: the one with this serial number, or else the first."""

    def __init__(
        self, serial: str, size_wh: tuple[int, int] | None, fps: float | None, depth: bool, timeout_s: float
    ) -> None:
        name, config, rate = f"realsense://{serial}", rs.config(), round(fps or 0)
        try:
            context = rs.context()
            present = [device.get_info(rs.camera_info.serial_number) for device in context.query_devices()]
            if not present or (serial and serial not in present):
                raise SourceError(f"Cannot open {name}. RealSense cameras present: {', '.join(present) or 'none'}.")
            self.serial: str = serial or present[0]
            config.enable_device(self.serial)
            config.enable_stream(rs.stream.color, *(size_wh or (0, 0)), rs.format.rgb8, rate)
            if depth:
                config.enable_stream(rs.stream.depth, 0, 0, rs.format.z16, rate)
            super().__init__(name, context, config, depth, timeout_s)
        except RuntimeError as error:
            raise SourceError(
                f"Cannot start {name}: {error}. Check that no other program uses it, that it offers this size and "
                "rate, and that it is on USB 3."
            ) from error


class RealSenseRecording(_Pipeline):
    """A `.bag` or `.db3` file, played as slowly as it is read."""

    def __init__(self, path: Path, depth: bool) -> None:
        self.paths, config = (path,), rs.config()
        try:
            config.enable_device_from_file(str(path.absolute()), repeat_playback=False)
            super().__init__(str(path), rs.context(), config, depth, timeout_s=60)
        except RuntimeError as error:
            raise SourceError(f"Cannot read {path} as a RealSense recording: {error}") from error

    def __iter__(self) -> Iterator[Frame]:
        frame = None
        try:
            for frame in super().__iter__():
                yield frame
        except RuntimeError as error:
            raise SourceError(f"Cannot read {self._name}: {error}") from error
        if frame is None:
            raise SourceError(f"Cannot read {self._name}: it holds no colour frames.")
