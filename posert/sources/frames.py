"""What every source of frames offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from posert.arrays import Array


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


class Source(ABC):
    """Iterate over it for frames, and close it afterwards."""

    is_live = False
    is_sequence = False
    """Whether each frame follows from the last, so that tracking makes sense."""
    paths: tuple[Path, ...] = ()
    length: int | None = None
    fps = 30.0
    dropped = 0
    """Live frames that a newer one replaced before they were taken."""
    skipped = 0
    """Frames that could not be read."""
    reconnects = 0

    @abstractmethod
    def __iter__(self) -> Iterator[Frame]: ...

    def close(self) -> None:  # noqa: B027
        """Release the file or the camera."""

    def __enter__(self) -> Source:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
