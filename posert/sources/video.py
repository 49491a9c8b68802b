"""Video files and network streams, through PyAV.

OpenCV's reader hides what matters here: it fills a damaged frame from an earlier one, and stretches or freezes a
stream whose size changes.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from posert.data.images import to_8_bits, upright
from posert.errors import SourceError
from posert.limits import MAX_PIXELS
from posert.sources.frames import Frame, Source

_ORIENTATIONS = {90: 8, 180: 3, 270: 6}  # by the anticlockwise turn that shows the frame upright
# Before version 19, a title in Latin-1 would be an error.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
_SHORT_BY_S = 0.5

_log = logging.getLogger(__name__)


class _Decoded(Source):
    """The frames of a container's main video that arrived whole."""

    is_sequence = True

    def __init__(self, name: str, container: av.container.InputContainer) -> None:
        self._name, self._container, self._reached_s = name, container, 0.0
        stream = container.streams.best("video")
        # FFmpeg would render a text file as a terminal's output.
        if not isinstance(stream, av.VideoStream) or not stream.codec_context or container.format.name == "tty":
            container.close()
            raise SourceError(f"Cannot read {name}: it is not an image or a video that FFmpeg can decode.")
        self._stream, decoder = stream, stream.codec_context
        # Only when told to does the JPEG decoder report a frame that is cut short.
        decoder.options = {"max_pixels": str(MAX_PIXELS), "err_detect": "explode" if decoder.name == "mjpeg" else "0"}
        self.fps = next(
            (float(rate) for rate in (stream.average_rate, stream.guessed_rate) if rate and rate < 1000), 30
        )

    def __iter__(self) -> Iterator[Frame]:
        converter = VideoReformatter()
        for count, picture in enumerate(self._whole_pictures()):
            index, orientation = count + self.skipped, _ORIENTATIONS.get(picture.rotation % 360, 1)
            if picture.format.name.startswith("gray16"):
                image = np.dstack([to_8_bits(picture.to_ndarray())] * 3)
            else:
                image = np.ascontiguousarray(converter.reformat(picture, format="bgr24").to_ndarray())
            time_s = index / self.fps
            if picture.pts is not None and self._stream.time_base:
                time_s = float((picture.pts - (self._stream.start_time or 0)) * self._stream.time_base)
            yield Frame(
                index, self._name, upright(image, orientation), time_s, time.monotonic(), orientation=orientation
            )

    def _whole_pictures(self) -> Iterator[av.VideoFrame]:
        """A damaged frame is patched from earlier ones, and the patch lasts until the next key frame."""
        has_begun = is_damaged = False
        for packet in self._packets():
            has_begun |= packet is not None and packet.is_keyframe  # a stream may be joined between key frames
            try:
                pictures = self._stream.decode(packet)
            except av.FFmpegError:
                self.skipped, is_damaged = self.skipped + has_begun, has_begun
                continue
            for picture in pictures:
                is_damaged = picture.is_corrupt or (is_damaged and not picture.key_frame)
                self.skipped += is_damaged and has_begun
                if not is_damaged:
                    yield picture

    def _packets(self) -> Iterator[av.Packet[Any] | None]:
        with suppress(av.FFmpegError):
            for packet in self._container.demux():
                if packet.time_base and (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                    self._reached_s = max(self._reached_s, float((stamp + (packet.duration or 0)) * packet.time_base))
                if packet.size and packet.stream_index == self._stream.index:
                    yield packet
        yield None  # asks the decoder for the frames that it holds back

    def close(self) -> None:
        self._container.close()


class StreamSource(_Decoded):
    """One connection to a URL. It ends when the stream does, or is silent for `timeout_s`."""

    def __init__(self, url: str, name: str, timeout_s: float) -> None:
        # Over UDP, packets are lost whenever the network is busy.
        options = {"analyzeduration": "500000"} | ({"rtsp_flags": "prefer_tcp"} if url.startswith("rtsp") else {})
        try:
            container = av.open(url, timeout=timeout_s, container_options=options, **_ANY_TAGS)
        except av.FFmpegError as error:
            cause = "no answer in time" if isinstance(error, av.ExitError) else error.strerror
            # The original error holds the whole URL.
            raise SourceError(f"Cannot open {name}: {cause}. Check the address, and that it is running.") from None
        super().__init__(name, container)
        self._timeout_s = timeout_s
        self._stream.codec_context.thread_type = "SLICE"  # a thread per frame would hold frames back

    def _packets(self) -> Iterator[av.Packet[Any] | None]:
        """On a time-out FFmpeg gives up the frame that it held back, which is old by then."""
        asked_at = time.monotonic()
        for packet in super()._packets():
            if packet is None or not self.is_wanted or time.monotonic() - asked_at >= 0.95 * self._timeout_s:
                return
            yield packet
            asked_at = time.monotonic()


class VideoSource(_Decoded):
    """A video file."""

    def __init__(self, path: Path) -> None:
        try:
            container = av.open(str(path.absolute()), **_ANY_TAGS)
        except av.FFmpegError as error:
            cause = (
                error.strerror if isinstance(error, OSError) else "it is not an image or a video that FFmpeg can decode"
            )
            raise SourceError(f"Cannot read {path}: {cause}.") from error
        super().__init__(str(path), container)
        # A count of frames would include those that a cut without re-encoding hides. Only in AVI is it the length.
        self._duration_s = (container.duration or 0) / av.time_base
        if container.format.name == "avi" and self._stream.frames < 2**30:
            self._duration_s = float(self._stream.frames * (self._stream.time_base or 0))
        shown = round(self._duration_s * self.fps)
        self.paths, self.length = (path,), min(filter(None, (shown, self._stream.frames)), default=None)

    def __iter__(self) -> Iterator[Frame]:
        count = reported = 0
        for frame in super().__iter__():
            if gap := self.skipped - reported:
                _log.warning("Cannot read %d frames of %s from frame %d. Skipped.", gap, self._name, frame.index - gap)
            count, reported = count + 1, self.skipped
            yield frame
        if not count:
            raise SourceError(f"Cannot read {self._name}: none of its frames can be decoded.")
        if (missing_s := self._duration_s - self._reached_s) > max(_SHORT_BY_S, 2 / self.fps):
            self.skipped += round(missing_s * self.fps)
        if gap := self.skipped - reported:
            _log.warning(
                "%s ends after %d frames, with %d more unreadable. It may be cut short.", self._name, count, gap
            )
