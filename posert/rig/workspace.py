"""The part of the cell that the robot may work in."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Any

from posert.arrays import Array
from posert.errors import InputError


@dataclass(frozen=True)
class Workspace:
    """A box along the axes of the robot's base, by its lowest and highest x, y and z. A side may be infinite."""

    low_m: tuple[float, ...]
    high_m: tuple[float, ...]

    def __post_init__(self) -> None:
        if len(self.low_m) != 3 or len(self.high_m) != 3:
            raise InputError(f"A workspace has two corners of x, y and z; got {self.low_m} and {self.high_m}.")
        for axis, low, high in zip("xyz", self.low_m, self.high_m, strict=True):
            if not low < high:
                raise InputError(
                    f"The workspace runs from {low} to {high} along {axis}, so it is empty. "
                    "The order is xmin,ymin,zmin,xmax,ymax,zmax."
                )
            if 50 <= high - low < math.inf:
                raise InputError(f"The workspace is {high - low:g} m long along {axis}. Give it in metres.")

    @classmethod
    def parse(cls, text: str) -> Workspace:
        """Read `xmin,ymin,zmin,xmax,ymax,zmax`, in metres."""
        try:
            x0, y0, z0, x1, y1, z1 = map(float, re.split(r"\s*,\s*|\s+", text.strip()))
        except ValueError as error:
            raise InputError(f"A workspace is xmin,ymin,zmin,xmax,ymax,zmax, in metres; got {text!r}.") from error
        return cls((x0, y0, z0), (x1, y1, z1))

    def contains(self, point_m: Any) -> bool:
        """Return whether a point in the base frame is inside."""
        return all(low <= value <= high for low, value, high in zip(self.low_m, point_m, self.high_m, strict=True))

    def holds(self, base_from_object: Array, bounds_m: Array) -> bool:
        """Return whether the middle of an object's (2, 3) bounds is inside. Its origin may be far from it."""
        return self.contains(base_from_object[:3, :3].dot(bounds_m.mean(0)) + base_from_object[:3, 3])
