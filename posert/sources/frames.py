"""What every source of frames offers."""

from __future__ import annotations

import hashlib
import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from posert.arrays import Array
from posert.geometry.camera import Camera
from posert.runtime.track.capture import SearchTiming


class Frame(NamedTuple):
    """One picture."""

    index: int  # type: ignore[assignment]
    """Its number in the source. A gap means that frames were dropped or unreadable."""
    source: str
    image_bgr: Array
    time_s: float | None
    """When it was captured: Unix time if live, time into the file for a video, None for a still."""
    arrived_at: float
    """`time.monotonic()` when it reached this process."""
    depth_m: Array | None = None
    """(h, w) float32, aligned with the image, with 0 where unknown. None if the source has none for this frame."""
    camera: Camera | None = None
    """The intrinsics, if the source knows them."""
    depth_unit_m: float = 0.001
    """The step in which the source stores depth."""
    orientation: int = 1
    """The EXIF orientation, from 1 to 8, by which the image and its depth were turned upright."""

    def oriented(self, camera: Camera) -> Camera:
        """Return a calibration's intrinsics for this image, which may have been turned since the sensor took it."""
        if self.orientation == 1:
            return camera
        height, width = self.image_bgr.shape[:2]
        return camera.oriented(self.orientation, (height, width) if self.orientation > 4 else (width, height))


class Cue(NamedTuple):
    """What a run gave its tracker with a frame, besides what the source sent."""

    timing: SearchTiming = "inline"
    boxes_xyxy: Array | None = None
    """(1, 4) a box that was dragged on the page."""


class Source(ABC):
    """Iterate over it for frames, and close it afterwards."""

    is_live = False
    is_sequence = False
    """Whether each frame follows from the last, so that tracking makes sense."""
    has_depth = False
    has_camera = False
    paths: tuple[Path, ...] = ()
    """The files that hold its pictures."""
    other_paths: tuple[Path, ...] = ()
    """The files that hold its depth, intrinsics and times."""
    boxes: Path | None = None
    """A labels CSV of the boxes that were given when it was recorded."""
    cues: Mapping[int, Cue] = {}
    """Those of the run that recorded it, by frame number."""
    length: int | None = None
    fps = 30.0
    dropped = 0
    """Live frames that a newer one replaced before they were taken."""
    skipped = 0
    """Frames that could not be read."""
    reconnects = 0
    is_wanted = True
    """Another thread clears this to end a connection that is waiting for a whole frame."""

    @abstractmethod
    def __iter__(self) -> Iterator[Frame]: ...

    def close(self) -> None:  # noqa: B027
        """Release the file or the camera."""

    def __enter__(self) -> Source:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def fingerprint(paths: Sequence[Path], salt: str = "") -> str:
    """Identify input files without reading them all: by their names, their sizes and how the outer two begin.

    What came from a camera or a pipe cannot be had again, so it matches nothing else.
    """
    if not (files := [path for path in paths if path.is_file()]):
        return secrets.token_hex(8)
    digest = hashlib.sha256(repr([salt, *((path.name, path.stat().st_size) for path in files)]).encode())
    for path in files[:1] + files[1:][-1:]:
        with suppress(OSError), path.open("rb") as file:
            digest.update(file.read(1 << 20))
    return digest.hexdigest()[:16]
