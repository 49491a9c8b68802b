"""What every reader returns, and the conversions that they share."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from posert.arrays import Array
from posert.errors import InputError
from posert.limits import MAX_FACES


@dataclass(frozen=True, eq=False)
class Part:
    """Triangles with one material."""

    vertices: Array
    faces: Array
    colours_rgb: Array | None = None
    """sRGB from 0 to 1, broadcastable to the (f, 3, 3) corners. They multiply the texture."""
    texture_bgr: Array | None = None
    uv: Array | None = None
    """(f, 3, 2) with v upwards."""
    placement: Array = field(default_factory=lambda: np.eye(4))
    unit_m: float | None = None
    """The file's unit, if it states one."""


def check_face_count(count: int) -> None:
    """Refuse a mesh past the limit."""
    if count > MAX_FACES:
        raise InputError(f"it has over {MAX_FACES:,} faces. Decimate it")


def placed_meshes(scene: Any) -> list[tuple[str, Any, Array]]:
    """Return the name, mesh and placement of each instance in a trimesh scene."""
    placed = [scene.graph[node] for node in scene.graph.nodes_geometry]
    return [(name, scene.geometry[name], matrix) for matrix, name in placed if hasattr(scene.geometry[name], "faces")]


def unit_range(values: Array) -> Array:
    """Scale integers by their type's largest value."""
    return values / np.iinfo(values.dtype).max if values.dtype.kind in "iu" else values


def typed_colours(values: Array) -> Array:
    """Scale colours that may run to 1, 255 or 65535."""
    white = 65535 if values.max() > 255 else 255 if values.max() > 1.001 or values.dtype.kind in "iu" else 1
    colours: Array = values / white
    return colours


def srgb_from_linear(linear: Array) -> Array:
    """Encode light as images do."""
    linear = np.clip(np.nan_to_num(linear), 0, 1)
    encoded: Array = np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    return encoded


def unless_blank(colours_rgb: Array | None) -> Array | None:
    """Drop the all-white or all-black vertex colours that exporters write where none were painted."""
    return None if colours_rgb is None or colours_rgb.min() > 0.99 or not colours_rgb.any() else colours_rgb
