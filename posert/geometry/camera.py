"""A calibrated camera, in OpenCV's conventions."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from posert.arrays import Array
from posert.errors import InputError
from posert.geometry.calibration_files import read_calibration

_NO_MOTION = np.zeros(3)


@dataclass(frozen=True)
class Camera:
    """Intrinsics in pixels, with pixel centres at whole numbers.

    `distortion` holds OpenCV's coefficients (k1, k2, p1, p2, k3, ...), or k1 to k4 for a `fisheye`.
    `width` and `height` are the calibrated size; with them, other frame sizes are rescaled or refused.
    """

    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, ...] = ()
    width: int | None = None
    height: int | None = None
    fisheye: bool = False

    def __post_init__(self) -> None:
        try:
            values = [float(value) for value in (self.fx, self.fy, self.cx, self.cy)]
            distortion = tuple(np.asarray(self.distortion, float).ravel().tolist())
        except (TypeError, ValueError) as error:
            raise InputError(f"Camera intrinsics must be numbers: {error}.") from error
        if not all(map(math.isfinite, (*values, *distortion))) or min(values[:2]) <= 0:
            raise InputError(f"A camera needs finite values, and fx and fy above zero; got {self}.")
        counts = (4,) if self.fisheye else (0, 4, 5, 8, 12, 14)
        if len(distortion) not in counts:
            raise InputError(f"Got {len(distortion)} distortion coefficients; this lens model takes {counts}.")
        size = (self.width, self.height)
        if size != (None, None) and not all(side is not None and side > 0 for side in size):
            raise InputError(f"Give a positive width and height, or neither; got {self.width} x {self.height}.")
        for name, value in zip(("fx", "fy", "cx", "cy"), values, strict=True):
            object.__setattr__(self, name, value)
        object.__setattr__(self, "distortion", distortion if self.fisheye or any(distortion) else ())

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Camera:
        """Read ROS camera_info YAML, OpenCV YAML or BOP JSON."""
        fields = read_calibration(Path(path))
        try:
            return cls(**fields)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error

    @classmethod
    def from_fov(cls, horizontal_deg: float, width: int, height: int) -> Camera:
        """Guess a centred camera without distortion from its horizontal field of view."""
        if not 1 <= horizontal_deg < 180:
            raise InputError(f"The field of view must be from 1 to under 180 degrees; got {horizontal_deg}.")
        focal = width / 2 / math.tan(math.radians(horizontal_deg) / 2)
        return cls(focal, focal, (width - 1) / 2, (height - 1) / 2, width=width, height=height)

    def for_frame(self, width: int, height: int) -> Camera:
        """Return the intrinsics for a frame of this size, if it is a plain rescaling of the calibrated one."""
        if self.width is None or self.height is None or (width, height) == (self.width, self.height):
            return self
        sx, sy = width / self.width, height / self.height
        if abs(sx * self.height - height) > 1:
            raise InputError(
                f"The frame is {width} x {height}, but the camera was calibrated at {self.width} x {self.height}. "
                "The shapes differ, so it may be cropped or stretched. Calibrate at the frame's size."
            )
        cx, cy = (self.cx + 0.5) * sx - 0.5, (self.cy + 0.5) * sy - 0.5
        return replace(self, fx=self.fx * sx, fy=self.fy * sy, cx=cx, cy=cy, width=width, height=height)

    @cached_property
    def matrix(self) -> Array:
        """The 3 x 3 camera matrix."""
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1.0]])

    @cached_property
    def _pinhole(self) -> tuple[Array, Array]:
        return np.array([self.fx, self.fy]), np.array([self.cx, self.cy])

    @cached_property
    def _edge_pinhole(self) -> tuple[Array, Array]:
        focal, centre = self._pinhole
        return np.tile(focal, 2), np.tile(centre + 0.5, 2)

    @property
    def _lens(self) -> Any:
        return cv2.fisheye if self.fisheye else cv2

    def project(self, points: Array) -> Array:
        """(..., 3) points in the camera frame to (..., 2) pixels."""
        if not self.distortion or not points.size:
            focal, centre = self._pinhole
            pixels: Array = points[..., :2] / points[..., 2:] * focal + centre
            return pixels
        flat = np.ascontiguousarray(points, float).reshape(-1, 1, 3)
        bent: Array = self._lens.projectPoints(flat, _NO_MOTION, _NO_MOTION, self.matrix, np.array(self.distortion))[0]
        return bent.reshape(*points.shape[:-1], 2)

    def unproject(self, pixels: Array) -> Array:
        """(..., 2) pixels to (..., 2) points on the plane z = 1."""
        if not self.distortion or not pixels.size:
            focal, centre = self._pinhole
            points: Array = (pixels - centre) / focal
            return points
        flat = np.ascontiguousarray(pixels, float).reshape(-1, 1, 2)
        # OpenCV's default of five iterations leaves pixels of error in the corners of a wide lens.
        undistort = getattr(self._lens, "undistortPointsIter", self._lens.undistortPoints)
        criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 40, 1e-6)
        straight: Array = undistort(flat, self.matrix, np.array(self.distortion), R=None, P=None, criteria=criteria)
        return straight.reshape(pixels.shape)

    def unproject_boxes(self, boxes_xyxy: Array) -> Array:
        """(n, 4) boxes to their left, top, right and bottom on the plane z = 1."""
        if not self.distortion:
            focal, centre = self._edge_pinhole
            edges: Array = (boxes_xyxy - centre) / focal
            return edges
        return edges_of(self.unproject(midpoints_of(boxes_xyxy) - 0.5))

    def source_pixels(self, rays: Array, size_px: int) -> tuple[Array, Array]:
        """Return the x and y in the frame of each pixel of a square image whose pixels `rays` (3, 3) aims."""
        x, y = self._lens.initUndistortRectifyMap(
            self.matrix, np.array(self.distortion), np.linalg.inv(rays), np.eye(3), (size_px, size_px), cv2.CV_32FC1
        )
        return x, y


_MIDPOINTS = np.array(
    [[2, 0, 1, 0, 0, 0, 1, 0], [0, 1, 0, 2, 0, 1, 0, 0], [0, 0, 1, 0, 2, 0, 1, 0], [0, 1, 0, 0, 0, 1, 0, 2]]
) / 2  # fmt: skip
_EDGES = np.array([0, 3, 4, 7])


def midpoints_of(boxes_xyxy: Array) -> Array:
    """(n, 4) boxes to the (n, 4, 2) middles of their left, top, right and bottom sides."""
    flat: Array = boxes_xyxy.dot(_MIDPOINTS)
    return flat.reshape(-1, 4, 2)


def edges_of(midpoints: Array) -> Array:
    """Undo `midpoints_of`."""
    return midpoints.reshape(-1, 8).take(_EDGES, 1)
