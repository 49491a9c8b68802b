"""Checkerboards and ChArUco boards: drawing them, and finding their corners."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import cv2
import numpy as np

from posert.arrays import Array
from posert.errors import InputError

_SEARCH_PX = 1280
_FEWEST_CORNERS = 8
_CLASSIC = cv2.CALIB_CB_ADAPTIVE_THRESH | cv2.CALIB_CB_NORMALIZE_IMAGE | cv2.CALIB_CB_FAST_CHECK
_UNTIL_STILL = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 40, 1e-3)


class View(NamedTuple):
    """The corners of a board in one picture."""

    name: str
    points_m: Array
    """(n, 3) on the board, about its middle."""
    pixels: Array
    """(n, 2)"""


@dataclass(frozen=True)
class Board:
    """A board, counted in inner corners. With one of OpenCV's marker dictionaries, it is a ChArUco board."""

    columns: int = 9
    rows: int = 6
    square_m: float = 0.025
    dictionary: str | None = None
    marker_share: float = 0.7
    """A marker's side as a share of a square's."""

    def __post_init__(self) -> None:
        if not 3 <= min(self.columns, self.rows) <= max(self.columns, self.rows) <= 50:
            raise InputError(f"A board has 3 to 50 inner corners each way; got {self.columns} x {self.rows}.")
        if not 0.001 <= self.square_m <= 1:
            raise InputError(f"The squares are {self.square_m * 1000:g} mm wide. They must be from 1 to 1000 mm.")
        if not 0.3 <= self.marker_share <= 0.9:
            raise InputError(f"The markers are {self.marker_share:.0%} of a square. They must be from 30% to 90%.")
        if self.dictionary and len(self._markers.bytesList) < (self.columns + 1) * (self.rows + 1) // 2:
            raise InputError(f"{self.dictionary} has too few markers for this board. Choose a larger --dictionary.")

    def __str__(self) -> str:
        kind = f"ChArUco board ({self.dictionary})" if self.dictionary else "checkerboard"
        return f"{kind} of {self.columns} x {self.rows} inner corners"

    @cached_property
    def points_m(self) -> Array:
        """(rows * columns, 3) corners, row by row. x is right, y down, and z into the board."""
        y, x = np.indices((self.rows, self.columns)).reshape(2, -1)
        points: Array = np.stack([x - x.mean(), y - y.mean(), 0 * x], 1) * self.square_m
        return points

    @property
    def turns_deg(self) -> tuple[int, ...]:
        """The turns about z that `find` may confuse."""
        return (0,) if self.dictionary else (0, 90, 180, 270) if self.columns == self.rows else (0, 180)

    def draw(self, square_px: int) -> Array:
        """Return the squares as a grey image, with no margin."""
        if self.dictionary:
            board = self._charuco()
            draw = board.generateImage if _has_new_aruco() else board.draw
            return np.asarray(draw(((self.columns + 1) * square_px, (self.rows + 1) * square_px)))
        squares = (np.indices((self.rows + 1, self.columns + 1)).sum(0) % 2 * 255).astype(np.uint8)
        return np.kron(squares, np.ones((square_px, square_px), np.uint8))

    def find(self, image_bgr: Array, name: str = "") -> View | None:
        """Return the corners, to a fraction of a pixel. A ChArUco board may be partly hidden."""
        grey = cv2.cvtColor(image_bgr, cv2.COLOR_BGR2GRAY)
        ids, pixels = self._find_charuco(grey) if self.dictionary else self._find_squares(grey)
        points = self.points_m[ids]
        if len(ids) < _FEWEST_CORNERS or np.linalg.matrix_rank(points - points.mean(0), 1e-6) < 2:
            return None
        gaps = np.linalg.norm(pixels[:, None] - pixels, axis=2) + np.diag(np.full(len(ids), np.inf))
        # The window must hold neither another corner nor a marker.
        reach = (1 - self.marker_share) / 2 if self.dictionary else 0.3
        half_px = int(np.clip(gaps.min() * reach, 2, 30))
        if pixels.min() < 0 or (pixels.max(0) > np.array(grey.shape[::-1]) - 1).any():
            return None
        start = pixels.astype(np.float32).reshape(-1, 1, 2)
        refined = cv2.cornerSubPix(grey, start, (half_px, half_px), (-1, -1), _UNTIL_STILL)
        return View(name, points, refined.reshape(-1, 2).astype(float))

    def _find_squares(self, grey: Array) -> tuple[Array, Array]:
        size, coarse = (self.columns, self.rows), min(1, _SEARCH_PX / max(grey.shape))
        # A small copy is quick to search, and a distant board needs more of the pixels.
        for scale, is_classic in ((coarse, True), (min(1, 2 * coarse), False)):
            small = cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
            is_found, corners = (
                cv2.findChessboardCorners(small, size, flags=_CLASSIC)
                if is_classic
                else cv2.findChessboardCornersSB(small, size)
            )
            if is_found:
                grid = (corners.reshape(self.rows, self.columns, 2) + 0.5) / scale - 0.5
                if np.linalg.det([grid[0, -1] - grid[0, 0], grid[-1, 0] - grid[0, 0]]) < 0:  # as if seen from behind
                    grid = grid[:, ::-1]
                return np.arange(len(self.points_m)), grid.reshape(-1, 2)
        return np.zeros(0, int), np.zeros((0, 2))

    def _find_charuco(self, grey: Array) -> tuple[Array, Array]:
        aruco: Any = cv2.aruco
        board, corners, ids = self._charuco(), None, None
        if _has_new_aruco():
            corners, ids = aruco.CharucoDetector(board).detectBoard(grey)[:2]
            if ids is None and self.rows % 2:  # before 4.6, OpenCV began such a board with a white square
                board.setLegacyPattern(True)
                corners, ids = aruco.CharucoDetector(board).detectBoard(grey)[:2]
        else:
            markers, marker_ids, _ = aruco.detectMarkers(grey, self._markers)
            if markers:
                _, corners, ids = aruco.interpolateCornersCharuco(markers, marker_ids, grey, board)
        if ids is None or corners is None:
            return np.zeros(0, int), np.zeros((0, 2))
        return ids.ravel(), corners.reshape(-1, 2)

    @cached_property
    def _markers(self) -> Any:
        if not hasattr(cv2, "aruco"):
            raise InputError("This build of OpenCV has no aruco module. Use a plain checkerboard.")
        known = {name.removeprefix("DICT_").upper(): name for name in dir(cv2.aruco) if name.startswith("DICT_")}
        if (name := known.get(str(self.dictionary).upper().removeprefix("DICT_"))) is None:
            raise InputError(f"There is no marker dictionary {self.dictionary!r}. Known: {', '.join(known)}.")
        return cv2.aruco.getPredefinedDictionary(getattr(cv2.aruco, name))

    def _charuco(self) -> Any:
        aruco: Any = cv2.aruco
        squares = self.columns + 1, self.rows + 1
        if _has_new_aruco():
            return aruco.CharucoBoard(squares, 1.0, self.marker_share, self._markers)
        return aruco.CharucoBoard_create(*squares, 1.0, self.marker_share, self._markers)


def _has_new_aruco() -> bool:
    """OpenCV 4.7 replaced the whole interface."""
    return hasattr(cv2.aruco, "CharucoDetector")
