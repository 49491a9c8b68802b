"""Storing the frames of a run as a BOP scene, which replays to the same poses."""

from __future__ import annotations

import csv
import io
import json
import logging
import os
import secrets
import shutil
from collections import deque
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from posert.arrays import Array
from posert.data.images import depth_in_metres
from posert.data.sample import Sample
from posert.errors import InputError, SourceError
from posert.files import check_output
from posert.sources.frames import Cue, Frame, Source, fingerprint
from posert.sources.scene import BOXES, CAMERAS, CUE_COLUMNS, CUES, SETTINGS, TIMES, read_settings

_MOST_WAITING_BYTES = 1_000_000_000
_ENCODERS = 3
# Older versions of OpenCV always filter the rows, which takes as long as compressing them.
_UNCOMPRESSED = (
    [cv2.IMWRITE_PNG_COMPRESSION, 0, cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_NONE]
    if hasattr(cv2, "IMWRITE_PNG_FILTER")
    else []
)
_JSON_END = b"\n}\n"
_BOX_COLUMNS = ("image", "label", "xmin", "ymin", "xmax", "ymax", "fx", "fy", "cx", "cy")

_log = logging.getLogger(__name__)


class _Files(NamedTuple):
    contents: dict[str, bytes]
    """By name, with the picture last."""
    depth_unit_m: float


class Recorder:
    """Encodes and writes in its own threads, and leaves a readable scene after every frame.

    Frames wait in memory for a slow disk. Once that is used up, a file waits too, and a live frame is `left_out`.
    """

    def __init__(
        self, folder: Path, source: Source, inputs: Iterable[Path | None], *, track: bool, boxes: bool, force: bool
    ) -> None:
        self._folder, self._is_live, self.left_out = folder, source.is_live, 0
        job = fingerprint(source.paths)
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file. --record takes a folder.")
        check_output(folder, inputs, is_same_job=lambda _: _job_of(folder) == job, force=force)
        # An earlier recording stays until this one is complete.
        self._scene = folder / f"unfinished-{secrets.token_hex(4)}" if any(folder.glob("*")) else folder
        if not os.access(next(each for each in folder.absolute().joinpath("rgb").parents if each.exists()), os.W_OK):
            raise InputError(f"Cannot record to {folder}: permission denied.")
        self._settings, self._written = {"job": job, "track": track, "boxes": boxes}, 0
        self._encoders = ThreadPoolExecutor(_ENCODERS, "posert-encode")
        self._writer = ThreadPoolExecutor(1, "posert-record")
        self._waiting, self._waiting_bytes = deque[tuple[Future[None], int]](), 0
        self._encoding = deque[Future[_Files]](maxlen=2 * _ENCODERS)
        self._has_failed = False

    def add(self, frame: Frame, rows: Sequence[Sample] = (), cue: Cue | None = None) -> None:
        """Queue a frame with the camera, boxes and cue that went with it. Raise any error from an earlier one."""
        while self._waiting and (self._waiting[0][0].done() or (self._is_full and not self._is_live)):
            written, size = self._waiting.popleft()
            self._waiting_bytes -= size
            written.result()
        if self._is_full:
            if not self.left_out:
                _log.warning("Recording cannot keep up, so it leaves out frames, starting at %d", frame.index)
            self.left_out += 1
            return
        # Its files are about as large again as half the frame.
        size = (frame.image_bgr.nbytes + (0 if frame.depth_m is None else frame.depth_m.nbytes)) * 3 // 2
        # Compressing takes longer than writing, so it is the first thing to go when a camera outruns the encoders.
        is_behind = self._is_live and sum(not each.done() for each in self._encoding) == self._encoding.maxlen
        self._encoding.append(encoded := self._encoders.submit(_encoded, frame, compress=not is_behind))
        self._waiting.append((self._writer.submit(self._store, frame, rows, cue, encoded), size))
        self._waiting_bytes += size

    @property
    def _is_full(self) -> bool:
        return self._waiting_bytes > _MOST_WAITING_BYTES

    def _store(self, frame: Frame, rows: Sequence[Sample], cue: Cue | None, encoded: Future[_Files]) -> None:
        if self._has_failed:
            return
        self._has_failed = True  # until the frame is whole
        try:
            self._write(frame, rows, cue, *encoded.result())
        except OSError as error:
            raise SourceError(
                f"Cannot record to {self._folder}: {error.strerror}. Frames that are whole in {self._scene}: "
                f"{self._written}."
            ) from error
        self._has_failed, self._written = False, self._written + 1

    def _write(
        self, frame: Frame, rows: Sequence[Sample], cue: Cue | None, files: dict[str, bytes], depth_unit_m: float
    ) -> None:
        """The picture comes last, since it is what makes a frame part of the scene."""
        if not self._written:
            self._scene.mkdir(parents=True, exist_ok=True)
            (self._scene / SETTINGS).write_text(json.dumps(self._settings) + "\n")
            (self._scene / CAMERAS).write_bytes(b"{" + _JSON_END)
            if frame.time_s is not None:
                self._append(TIMES, _csv([("frame", "time_s")]))
            if self._settings["boxes"]:
                self._append(BOXES, _csv([_BOX_COLUMNS]))
        for name, content in files.items():
            (self._scene / name).parent.mkdir(exist_ok=True)
            _hidden(self._scene / name).write_bytes(content)
        entry = f'{"," * bool(self._written)}\n"{frame.index}": {json.dumps(_camera_entry(frame, depth_unit_m))}'
        self._append(CAMERAS, entry.encode(), before=_JSON_END)
        if frame.time_s is not None:
            self._append(TIMES, _csv([(frame.index, frame.time_s)]))
        if rows:
            self._append(BOXES, _csv([(f"rgb/{frame.index:06d}.png", *_box_cells(row)) for row in rows]))
        if cue and (cue.timing != "inline" or cue.boxes_xyxy is not None):
            header = [] if (self._scene / CUES).exists() else [CUE_COLUMNS]
            edges = [""] * 4 if cue.boxes_xyxy is None else cue.boxes_xyxy[0].tolist()
            self._append(CUES, _csv([*header, (frame.index, cue.timing, *edges)]))
        for name in files:
            _hidden(self._scene / name).replace(self._scene / name)

    def _append(self, name: str, text: bytes, before: bytes = b"") -> None:
        """Add text in one system call, which a kill does not split, and take it back if it does not fit."""
        descriptor = os.open(self._scene / name, os.O_WRONLY | os.O_CREAT, 0o666)
        try:
            at, whole = os.fstat(descriptor).st_size - len(before), text + before
            if (count := os.pwrite(descriptor, whole, at)) < len(whole):
                try:
                    while count < len(whole):  # the next call says why
                        count += os.pwrite(descriptor, whole[count:], at + count)
                except OSError:
                    os.ftruncate(descriptor, at + os.pwrite(descriptor, before, at))
                    raise
        finally:
            os.close(descriptor)

    def close(self, *, is_complete: bool) -> None:
        """Write what waits. A complete recording then takes the place of an earlier one."""
        if len(self._waiting) > 30:
            _log.info("Writing the last %d frames of the recording", len(self._waiting))
        self._writer.shutdown()
        self._encoders.shutdown()
        for path in self._scene.glob("*/.*.partial"):
            path.unlink()
        for written, _ in self._waiting:
            written.result()
        if self.left_out:
            _log.warning("The recording lacks %d frames. Use a faster disk, or smaller frames.", self.left_out)
        if self._scene != self._folder and self._written:
            if is_complete and not self._has_failed:
                self._replace_earlier()
            else:
                _log.warning("%s is as it was. This run's frames are in %s.", self._folder, self._scene)

    def _replace_earlier(self) -> None:
        for name in ("rgb", "depth", CAMERAS, TIMES, BOXES, CUES, SETTINGS):
            earlier = self._folder / name
            shutil.rmtree(earlier) if earlier.is_dir() and not earlier.is_symlink() else earlier.unlink(missing_ok=True)
            with suppress(FileNotFoundError):
                (self._scene / name).rename(earlier)
        self._scene.rmdir()


def _job_of(folder: Path) -> Any:
    with suppress(InputError):
        return read_settings(folder).get("job")


def _hidden(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")


def _encoded(frame: Frame, *, compress: bool) -> _Files:
    images, unit_m = dict[str, Array](), frame.depth_unit_m
    if frame.depth_m is not None:
        with np.errstate(invalid="ignore"):
            steps = np.rint(frame.depth_m / np.float32(unit_m)).astype(np.uint16)
        if np.array_equal(depth_in_metres(steps, unit_m), frame.depth_m):
            images[f"depth/{frame.index:06d}.png"] = steps
        else:
            images[f"depth/{frame.index:06d}.tif"], unit_m = frame.depth_m, 1.0
    images[f"rgb/{frame.index:06d}.png"] = frame.image_bgr
    options = {".png": [] if compress else _UNCOMPRESSED, ".tif": []}
    encoded = {name: cv2.imencode(name[-4:], image, options[name[-4:]])[1].tobytes() for name, image in images.items()}
    return _Files(encoded, unit_m)


def _camera_entry(frame: Frame, depth_unit_m: float) -> dict[str, Any]:
    entry: dict[str, Any] = {"depth_scale": depth_unit_m * 1000}
    if camera := frame.camera:
        entry["cam_K"] = camera.matrix.ravel().tolist()
        extras = {name: getattr(camera, name) for name in ("width", "height", "distortion", "fisheye")}
        entry |= {name: value for name, value in extras.items() if value}
    return entry


def _box_cells(row: Sample) -> list[Any]:
    lens = [""] * 4 if row.camera is None else [row.camera.fx, row.camera.fy, row.camera.cx, row.camera.cy]
    return [row.label, *([""] * 4 if row.box_xyxy is None else row.box_xyxy.tolist()), *lens]


def _csv(rows: Iterable[Sequence[Any]]) -> bytes:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    return text.getvalue().encode()
