"""Gathering views of a board from photographs, a video or a live camera."""

import logging
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from posert.arrays import Array
from posert.data.images import image_size, read_photograph, upright
from posert.errors import InputError
from posert.geometry.camera import Camera
from posert.rig.boards import Board, View
from posert.sources.frames import Frame, Source
from posert.sources.live import LiveSource

_MOST_VIDEO_FRAMES = 200
_MOST_VIEWS = 80
_NEW_VIEW = 0.03
"""How far a board's outline must move, as a share of the image's diagonal."""
_LIVE_VIEWS, _LIVE_COVERAGE, _PATIENCE_S = 40, 0.75, 30.0

_log = logging.getLogger(__name__)


class Views(NamedTuple):
    """What was gathered, in the sensor's own orientation."""

    views: list[View]
    size_wh: tuple[int, int]
    searched: int


def gather_views(source: Source, board: Board) -> Views:
    """Find the board. From a video or a camera, keep only views that differ from those before.

    A live camera is read until it has given enough, or nothing new for a while, or until Ctrl-C.
    """
    views: list[View] = []
    size_wh, searched, found_at = (0, 0), 0, time.monotonic()
    if source.is_live:
        _log.info("Move the board slowly to every edge and corner, and tilt it. Ctrl-C finishes early.")
    with suppress(KeyboardInterrupt) if source.is_live else nullcontext():
        for frame in _frames(source):
            if source.is_live and time.monotonic() - found_at > _PATIENCE_S:
                break
            # Orientations 6 and 8 undo each other, and each of the others undoes itself.
            image = upright(frame.image_bgr, {6: 8, 8: 6}.get(frame.orientation, frame.orientation))
            name = f"frame {frame.index}" if source.is_sequence else Path(frame.source).name
            if searched and image.shape[1::-1] != size_wh:
                raise InputError(
                    f"{name} is {image.shape[1]} x {image.shape[0]}, but the pictures before it are "
                    f"{size_wh[0]} x {size_wh[1]}. Calibrate one camera, at one size."
                )
            size_wh, searched = (image.shape[1], image.shape[0]), searched + 1
            view = board.find(image, name)
            if view is None and not source.is_sequence:
                _log.info("No board in %s", name)
            if view is None or (source.is_sequence and not _is_new(view, views, size_wh)):
                continue
            views.append(view)
            if source.is_live:
                found_at, covered = time.monotonic(), coverage(views, size_wh)
                _log.info("%d views, covering %.0f%% of the image", len(views), 100 * covered)
                if len(views) >= _LIVE_VIEWS and covered >= _LIVE_COVERAGE:
                    break
    if not views:
        raise _not_found(board, searched)
    kept = np.linspace(0, len(views) - 1, min(len(views), _MOST_VIEWS)).round().astype(int)
    return Views([views[index] for index in kept], size_wh, searched)


def views_of_pictures(paths: Sequence[Path], board: Board, camera: Camera) -> tuple[dict[int, View], Camera]:
    """Return the views by their pictures' indices, and the intrinsics for them, upright as pose-run has them."""
    views, kinds = {}, set()
    for index, path in enumerate(paths):
        image, orientation = read_photograph(path)
        kinds.add((image.shape, orientation))
        if len(kinds) > 1:
            raise InputError(f"{path} differs from {paths[0]} in size or EXIF orientation. All must be alike.")
        if not index:
            camera = camera.oriented(orientation, image_size(path)).for_frame(image.shape[1], image.shape[0])
        if view := board.find(image, path.name):
            views[index] = view
        else:
            _log.info("No board in %s", path.name)
    if not views:
        raise _not_found(board, len(paths))
    return views, camera


def coverage(views: Sequence[View], size_wh: tuple[int, int]) -> float:
    """Return the share of the image that some view's corners enclose."""
    covered = np.zeros((200, 200), np.uint8)
    for view in views:
        cv2.fillConvexPoly(covered, cv2.convexHull((view.pixels / size_wh * 200).astype(np.int32)), (1,))
    return float(covered.mean())


def _not_found(board: Board, searched: int) -> InputError:
    return InputError(
        f"None of the {searched} pictures shows a {board}. Count the corners where four squares meet: a board of "
        f"{board.columns} x {board.rows} squares is --board {board.columns - 1}x{board.rows - 1}. "
        + ("Check --dictionary too." if board.dictionary else "If it has markers, pass --charuco.")
    )


def _frames(source: Source) -> Iterator[Frame]:
    if isinstance(source, LiveSource):
        yield from iter(lambda: source.read(_PATIENCE_S), None)
    else:
        step = math.ceil((source.length or 1) / _MOST_VIDEO_FRAMES) if source.is_sequence else 1
        yield from (frame for count, frame in enumerate(source) if count % step == 0)


def _is_new(view: View, views: Sequence[View], size_wh: tuple[int, int]) -> bool:
    outline = _outline(view)
    return all(np.abs(outline - _outline(other)).max() > _NEW_VIEW * math.hypot(*size_wh) for other in views)


def _outline(view: View) -> Array:
    """Return how far the corners reach in eight directions, which does not depend on their order."""
    angles = np.arange(8) * np.pi / 4
    reach: Array = (view.pixels @ [np.cos(angles), np.sin(angles)]).max(0)
    return reach
