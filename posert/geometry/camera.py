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
from posert.geometry.calibration_formats import read_document
from posert.geometry.calibration_keys import off_centre

_NO_MOTION = np.zeros(3)
# For each EXIF orientation: whether x and y swap as the picture is set upright, and then the sign of each.
_ORIENTATIONS = {
    2: (False, -1, 1), 3: (False, -1, -1), 4: (False, 1, -1),
    5: (True, 1, 1), 6: (True, -1, 1), 7: (True, -1, -1), 8: (True, 1, -1),
}  # fmt: skip


@dataclass(frozen=True)
class Camera:
    """Intrinsics in pixels, with pixel centres at whole numbers.

    `distortion` holds OpenCV's coefficients (k1, k2, p1, p2, k3, ...), or k1 to k4 for a `fisheye`.
    `width` and `height` are the calibrated size; with them, other frame sizes are rescaled or refused.
    `skew` is the camera matrix's entry between fx and cx.
    """

    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, ...] = ()
    width: int | None = None
    height: int | None = None
    fisheye: bool = False
    skew: float = 0.0

    def __post_init__(self) -> None:
        try:
            values = [float(value) for value in (self.fx, self.fy, self.cx, self.cy, self.skew)]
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
        for name, value in zip(("fx", "fy", "cx", "cy", "skew"), values, strict=True):
            object.__setattr__(self, name, value)
        object.__setattr__(self, "distortion", distortion if self.fisheye or any(distortion) else ())

    @classmethod
    def load(cls, path: str | PathLike[str], name: str | None = None, rectified: bool = False) -> Camera:
        """Read a calibration file of ROS, OpenCV, Kalibr, ViSP, RealSense, BOP or numpy.

        `name` chooses among several cameras. `rectified` gives the intrinsics of the rectified image.
        """
        return cls.from_mapping(read_document(Path(path)), str(path), name, rectified)

    @classmethod
    def from_mapping(cls, document: Any, where: str, name: str | None = None, rectified: bool = False) -> Camera:
        """Read a calibration that is already parsed, as `load` does. Errors begin with `where`."""
        try:
            return cls(**read_calibration(document, name, rectified))
        except InputError as error:
            raise InputError(f"{where}: {error}") from error
        except RecursionError as error:
            raise InputError(f"{where} is nested too deeply to be a calibration.") from error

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
        fx, fy, skew = self.fx * sx, self.fy * sy, self.skew * sx
        return replace(self, fx=fx, fy=fy, cx=cx, cy=cy, skew=skew, width=width, height=height)

    def oriented(self, exif_orientation: int, stored_wh: tuple[int, int]) -> Camera:
        """Return the intrinsics of a photograph that was stored at this size, and then turned as its EXIF data says.

        A calibration is taken to describe the sensor, unless it has the shape of the turned picture.
        """
        if exif_orientation not in _ORIENTATIONS:
            return self
        swaps, *signs = _ORIENTATIONS[exif_orientation]
        order = slice(None, None, -1 if swaps else 1)
        if swaps and stored_wh[0] != stored_wh[1] and self._is_turned(stored_wh):
            return self
        if (swaps and self.skew) or any(self.distortion[12:]):
            raise InputError("A camera with skew or a tilted sensor cannot be turned. Remove the EXIF orientation.")
        sensor = self.for_frame(*stored_wh)
        width, height = list(stored_wh)[order]
        fx, fy = [sensor.fx, sensor.fy][order]
        centre = np.array([sensor.cx, sensor.cy][order])
        cx, cy = np.where(np.array(signs) > 0, centre, [width - 1, height - 1] - centre).tolist()
        lens = np.array(self.distortion)
        for pair in ([3, 2], [8, 10], [9, 11]):  # the tangential and thin prism terms are vectors in the image
            if not self.fisheye and max(pair) < len(lens):
                lens[pair] = lens[pair][order] * signs
        skew = sensor.skew * signs[0] * signs[1]
        return Camera(fx, fy, cx, cy, tuple(lens.tolist()), width, height, self.fisheye, skew)

    def _is_turned(self, stored_wh: tuple[int, int]) -> bool:
        """Whether this was calibrated on pictures a quarter turn from the stored one."""
        if self.width is not None and self.height is not None:
            return (self.width > self.height) != (stored_wh[0] > stored_wh[1])
        as_stored, turned = (off_centre(self.cx, self.cy, size) for size in (stored_wh, stored_wh[::-1]))
        if min(as_stored, turned) > max(as_stored, turned) / 2:
            raise InputError(
                "The photograph is turned by its EXIF data, and the calibration does not say which way up it was "
                "made. Add the width and height that it was calibrated at."
            )
        return turned < as_stored

    @cached_property
    def matrix(self) -> Array:
        """The 3 x 3 camera matrix."""
        return np.array([[self.fx, self.skew, self.cx], [0, self.fy, self.cy], [0, 0, 1.0]])

    @cached_property
    def _opencv(self) -> tuple[Array, Array]:
        """The matrix and coefficients for OpenCV, whose functions do not agree on skew. `_skewed` adds it."""
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1.0]]), np.array(self.distortion)

    def _skewed(self, pixels: Array, sign: int) -> Array:
        skewed: Array = pixels + (pixels[..., 1:] - self.cy) * [sign * self.skew / self.fy, 0]
        return skewed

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
        else:
            flat = np.ascontiguousarray(points, float).reshape(-1, 1, 3)
            bent = self._lens.projectPoints(flat, _NO_MOTION, _NO_MOTION, *self._opencv)[0]
            pixels = bent.reshape(*points.shape[:-1], 2)
        return self._skewed(pixels, 1) if self.skew else pixels

    def unproject(self, pixels: Array) -> Array:
        """(..., 2) pixels to (..., 2) points on the plane z = 1."""
        if self.skew:
            pixels = self._skewed(pixels, -1)
        if not self.distortion or not pixels.size:
            focal, centre = self._pinhole
            points: Array = (pixels - centre) / focal
            return points
        flat = np.ascontiguousarray(pixels, float).reshape(-1, 1, 2)
        # OpenCV's default of five iterations leaves pixels of error in the corners of a wide lens.
        undistort = getattr(self._lens, "undistortPointsIter", self._lens.undistortPoints)
        criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 40, 1e-6)
        straight: Array = undistort(flat, *self._opencv, R=None, P=None, criteria=criteria)
        return straight.reshape(pixels.shape)

    def unproject_boxes(self, boxes_xyxy: Array) -> Array:
        """(n, 4) boxes to their left, top, right and bottom on the plane z = 1."""
        if not self.distortion and not self.skew:
            focal, centre = self._edge_pinhole
            edges: Array = (boxes_xyxy - centre) / focal
            return edges
        return edges_of(self.unproject(midpoints_of(boxes_xyxy) - 0.5))

    def source_pixels(self, rays: Array, size_px: int) -> tuple[Array, Array]:
        """Return the x and y in the frame of each pixel of a square image whose pixels `rays` (3, 3) aims."""
        x, y = self._lens.initUndistortRectifyMap(
            *self._opencv, np.linalg.inv(rays), np.eye(3), (size_px, size_px), cv2.CV_32FC1
        )
        return (x + (y - self.cy) * (self.skew / self.fy) if self.skew else x), y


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
