"""Writing annotated frames as a video, an image or a folder of images."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import cv2

from posert.arrays import Array
from posert.data.images import IMAGE_SUFFIXES
from posert.errors import InputError, SourceError
from posert.files import replacing
from posert.sources.frames import Frame, Source

_CODECS = {".mp4": "mp4v", ".m4v": "mp4v", ".mov": "mp4v", ".mkv": "mp4v", ".avi": "MJPG"}
_MOST_WAITING = 4


class Saver:
    """Draws and encodes in its own thread. It loses no frame: if it falls behind, `add` waits."""

    def __init__(self, path: Path, source: Source) -> None:
        suffix = "" if path.is_dir() else path.suffix.lower()
        if suffix and suffix not in (*_CODECS, *IMAGE_SUFFIXES):
            raise InputError(f"Cannot save as {path}. Give a video ({', '.join(_CODECS)}), an image or a folder.")
        if path.exists() and any(path.samefile(used) for each in source.paths for used in (each, each.parent)):
            raise InputError(f"Saving to {path} would overwrite the input, or mix with it. Choose another place.")
        if suffix in IMAGE_SUFFIXES and source.length != 1:
            raise InputError(f"{path} can hold one frame, and the source has more. Save to a video or a folder.")
        try:
            (path.parent if suffix else path).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot save to {path}: {error.strerror}.") from error
        self._path, self._suffix, self._fps = path, suffix, source.fps
        self._keeps_names = not source.is_sequence and len({each.stem for each in source.paths}) == len(source.paths)
        self._video: cv2.VideoWriter | None = None
        self._size_wh = (0, 0)
        self._worker, self._waiting = ThreadPoolExecutor(1, "posert-save"), deque[Future[None]]()

    def add(self, frame: Frame, draw: Callable[[], Array]) -> None:
        """Queue a frame, and raise any error from an earlier one."""
        while self._waiting and (self._waiting[0].done() or len(self._waiting) >= _MOST_WAITING):
            self._waiting.popleft().result()
        self._waiting.append(self._worker.submit(lambda: self._write(frame, draw())))

    def _write(self, frame: Frame, image: Array) -> None:
        if self._suffix not in _CODECS:
            name = Path(frame.source).stem if self._keeps_names else f"{frame.index:06d}"
            path = self._path if self._suffix else self._path / f"{name}.jpg"
            with replacing(path) as file:
                file.write(cv2.imencode(path.suffix.lower(), image)[1].tobytes())
            return
        if self._video is None:
            self._size_wh, codec = (image.shape[1], image.shape[0]), cv2.VideoWriter.fourcc(*_CODECS[self._suffix])
            self._video = cv2.VideoWriter(str(self._path.absolute()), cv2.CAP_FFMPEG, codec, self._fps, self._size_wh)
            if not self._video.isOpened():
                raise SourceError(f"Cannot write the video {self._path}. Check the folder's permissions.")
        self._video.write(image if image.shape[1::-1] == self._size_wh else cv2.resize(image, self._size_wh))

    def close(self) -> None:
        """Finish the queue, and leave a playable file."""
        self._worker.shutdown()
        if self._video is not None:
            self._video.release()
            if not cv2.VideoCapture(str(self._path.absolute()), cv2.CAP_FFMPEG).grab():  # the writer reports nothing
                raise SourceError(f"The video {self._path} could not be finished. Is the disk full?")
        for each in self._waiting:
            each.result()
