"""Writing annotated frames as a video, an image or a folder of images."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np

from posert.arrays import Array
from posert.data.images import IMAGE_SUFFIXES
from posert.errors import InputError, SourceError
from posert.files import check_output, replacing, replacing_path
from posert.sources.frames import Frame, Source, fingerprint

_VIDEO_FORMATS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska", ".avi": "avi"}
_MOST_WAITING = 4
_MARK = "Annotated by pose-run, job "
_MARK_WITHIN_BYTES = 16_384


class Saver:
    """Draws and encodes in its own thread. It loses no frame: if it falls behind, `add` waits.

    Each file is marked with its job: the model and the files that it was drawn from. Only that job replaces it.
    """

    def __init__(
        self,
        path: Path,
        source: Source,
        inputs: Sequence[Path | None],
        *,
        model: Path,
        most_frames: int | None,
        force: bool,
    ) -> None:
        suffix = "" if path.is_dir() else path.suffix.lower()
        if suffix and suffix not in (*_VIDEO_FORMATS, *IMAGE_SUFFIXES):
            raise InputError(
                f"Cannot save as {path}. Give a video ({', '.join(_VIDEO_FORMATS)}), an image or a folder."
            )
        if suffix in IMAGE_SUFFIXES and 1 not in (source.length, most_frames):
            raise InputError(f"{path} can hold one frame. Pass --frames 1, or save to a video or a folder.")
        if not suffix and path.is_file():
            raise InputError(f"{path} is a file. Give a folder, or a name that ends in .mp4 or .png.")
        self._path, self._suffix, self._fps, self._model = path, suffix, source.fps, model.resolve()
        stills = {each.stem: each for each in source.paths if each.suffix.lower() in IMAGE_SUFFIXES}
        self._stills = stills if not suffix and len(stills) == len(source.paths) else {}
        self._mark = self._mark_for(source.paths)
        check_output(path, inputs, is_same_job=lambda _: self._is_own(), force=force)
        try:
            (path.parent if suffix else path).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot save to {path}: {error.strerror}.") from error
        self._video: _Video | None = None
        self._worker, self._waiting = ThreadPoolExecutor(1, "posert-save"), deque[Future[None]]()
        self._has_failed = False

    def _mark_for(self, drawn_from: Sequence[Path]) -> str:
        return _MARK + fingerprint(drawn_from, str(self._model))

    def _is_own(self) -> bool:
        if self._suffix:
            return _is_marked(self._path, self._mark)
        for image in (each for each in self._path.iterdir() if each.suffix.lower() in IMAGE_SUFFIXES):
            mark = self._mark
            if self._stills:  # those of other images are not in the way
                mark = self._mark_for([self._stills[image.stem]]) if image.stem in self._stills else _MARK
            if not _is_marked(image, mark):
                return False
        return True

    def add(self, frame: Frame, draw: Callable[[], Array]) -> None:
        """Queue a frame, and raise any error from an earlier one."""
        while self._waiting and (self._waiting[0].done() or len(self._waiting) >= _MOST_WAITING):
            self._waiting.popleft().result()
        self._waiting.append(self._worker.submit(self._store, frame, draw))

    def _store(self, frame: Frame, draw: Callable[[], Array]) -> None:
        if self._has_failed:
            return
        self._has_failed, image = True, draw()  # until the frame is written
        if self._suffix in _VIDEO_FORMATS:
            self._video = self._video or _Video(self._path, self._fps, image.shape[1::-1], self._mark)
            self._video.write(image)
        else:
            name = Path(frame.source).stem if self._stills else f"{frame.index:06d}"
            mark = self._mark_for([Path(frame.source)]) if self._stills else self._mark
            path = self._path if self._suffix else self._path / f"{name}.jpg"
            image = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) if self._suffix == ".pgm" else image
            with replacing(path) as file:  # decoders stop at the image's end, so the mark can follow it
                file.write(cv2.imencode(path.suffix.lower(), image)[1].tobytes() + mark.encode())
        self._has_failed = False

    def close(self, *, is_complete: bool) -> None:
        """Finish the queue, and leave a playable file. The video of a run that failed replaces no earlier one."""
        self._worker.shutdown()
        if self._video is not None:
            self._video.close(keep=not self._has_failed and (is_complete or not self._path.exists()))
        for each in self._waiting:
            each.result()


def _is_marked(path: Path, mark: str) -> bool:
    with suppress(OSError), path.open("rb") as file:
        head = file.read(_MARK_WITHIN_BYTES)
        file.seek(max(file.seek(0, os.SEEK_END) - _MARK_WITHIN_BYTES, 0))
        return mark.encode() in head or mark.encode() in file.read()
    return False


class _Video:
    """An MPEG-4 video that is written under a hidden name, and takes its own once it is whole."""

    def __init__(self, path: Path, fps: float, size_wh: tuple[int, ...], comment: str) -> None:
        import av

        self._path, self._size_wh, self._stack = path, size_wh, ExitStack()
        partial = self._stack.enter_context(replacing_path(path))
        self._container = av.open(str(partial), "w", _VIDEO_FORMATS[path.suffix.lower()])
        self._container.metadata["comment"] = comment
        rate = max(Fraction(min(fps, 600)).limit_denominator(1001 if fps < 60 else 100), Fraction(1, 10))
        self._stream = self._container.add_stream("mpeg4", rate, {"qmin": "3", "qmax": "3"})
        self._stream.codec_context.width, self._stream.codec_context.height = size_wh

    def write(self, image: Array | None) -> None:
        """Encode a frame, or with None, those that the encoder holds back."""
        import av

        picture = None if image is None else av.VideoFrame.from_ndarray(_letterboxed(image, self._size_wh), "bgr24")
        try:
            self._container.mux(self._stream.encode(picture))
            if image is None:
                self._container.close()
        except av.FFmpegError as error:
            raise SourceError(f"Cannot write the video {self._path}: {error.strerror}. Nothing was changed.") from error

    def close(self, *, keep: bool) -> None:
        """Finish the file, or remove it."""
        with suppress(_Discarded), self._stack:
            if not keep:
                with suppress(OSError, ValueError):
                    self._container.close()
                raise _Discarded
            self.write(None)


class _Discarded(Exception):
    """Leaves `replacing_path` without replacing."""


def _letterboxed(image: Array, size_wh: tuple[int, ...]) -> Array:
    if image.shape[1::-1] == size_wh:
        return image
    scale = min(size_wh[0] / image.shape[1], size_wh[1] / image.shape[0])
    width, height = (max(round(side * scale), 1) for side in image.shape[1::-1])
    canvas = np.zeros((size_wh[1], size_wh[0], 3), np.uint8)
    canvas[:height, :width] = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
    return canvas
