"""Image files, each with whatever depth, intrinsics and time are known for it."""

import logging
import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from posert.data.images import list_images, read_depth, read_photograph, resized_depth, upright
from posert.errors import InputError
from posert.geometry.camera import Camera
from posert.sources.frames import Frame, Source

_log = logging.getLogger(__name__)


class Still(NamedTuple):
    """Where one frame is stored."""

    number: int
    image: Path
    depth: Path | None = None
    depth_unit_m: float = 0.001
    camera: Camera | None = None
    time_s: float | None = None

    def read(self) -> Frame:
        """Decode the frame."""
        image, orientation = read_photograph(self.image)
        frame = Frame(self.number, str(self.image), image, self.time_s, time.monotonic(), orientation=orientation)
        frame = frame._replace(camera=self.camera and frame.oriented(self.camera))
        return with_depth(frame, self.depth, self.depth_unit_m) if self.depth else frame


def with_depth(frame: Frame, path: Path, unit_m: float) -> Frame:
    """Return the frame with a depth file, turned and sized as its image is."""
    depth_m, (height, width) = read_depth(path, unit_m), frame.image_bgr.shape[:2]
    is_upright = frame.orientation > 4 and (depth_m.shape[0] - depth_m.shape[1]) * (height - width) > 0
    depth_m = depth_m if is_upright else upright(depth_m, frame.orientation)
    return frame._replace(depth_m=resized_depth(depth_m, (height, width), str(path)), depth_unit_m=unit_m)


def _match_depth(images: Sequence[Path], depth: Path) -> list[Path | None]:
    """Return each image's depth file in a folder: the one of the same name, or else with the same numbers in it."""
    if not depth.exists():
        raise InputError(f"{depth} does not exist. Give a folder of depth images.")
    if not depth.is_dir():
        if len(images) != 1:
            raise InputError(f"{depth} is not a folder. Give a folder of depth images, named as the frames are.")
        return [depth]
    own = {image.resolve() for image in images}
    files = [path for path in list_images(depth) if path.resolve() not in own]
    by_name, by_numbers = {path.stem: path for path in files}, {_numbers(path): path for path in files}
    uses = Counter(map(_numbers, files)) | Counter(map(_numbers, images))
    matches = [
        by_name.get(image.stem) or (by_numbers.get(key) if (key := _numbers(image)) and uses[key] == 1 else None)
        for image in images
    ]
    if not any(matches):
        raise InputError(
            f"No file in {depth} belongs to a frame such as {images[0].name}. Give each its frame's name or number."
        )
    if len(set(filter(None, matches))) < sum(map(bool, matches)):
        raise InputError(f"Several frames have the same name, so their depth in {depth} cannot be told apart.")
    return matches


def _numbers(path: Path) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", path.stem)))


class ImageSource(Source):
    """Still images. One that cannot be read is reported and skipped."""

    def __init__(self, stills: Sequence[Still], depth: Path | None, depth_unit_m: float | None) -> None:
        if depth:
            matches = _match_depth([still.image for still in stills], depth)
            stills = [
                still._replace(depth=match, depth_unit_m=depth_unit_m or still.depth_unit_m)
                for still, match in zip(stills, matches, strict=True)
            ]
        self._stills, self.length = stills, len(stills)
        self.paths = tuple(still.image for still in stills)
        self.other_paths = tuple(still.depth for still in stills if still.depth)
        self.has_depth, self.has_camera = bool(self.other_paths), any(still.camera for still in stills)

    def __iter__(self) -> Iterator[Frame]:
        failures = 0
        for still in self._stills:
            try:
                frame = still.read()
            except InputError as error:
                if (failures := failures + 1) == self.length:
                    raise
                _log.warning("%s Skipped.", error)
                self.skipped += 1
                continue
            yield frame
