"""An object's arrays in a model file: its codebook and its shape."""

import io
import math
from collections.abc import Mapping
from functools import partial

import numpy as np

from posert.arrays import Array
from posert.codebooks.codebook import Codebook
from posert.geometry.symmetry import Symmetry
from posert.model.manifest import ObjectSpec
from posert.model.migration import shape_from_surface
from posert.model.model import ObjectModel
from posert.render.shape import MAX_SURFELS, Shape

_FURTHEST_M = 1e5
_MOST_POINTS = {"hull_m": 4096, "surface": 4096, "points_m": MAX_SURFELS}


def arrays_of(obj: ObjectModel) -> dict[str, Array]:
    """Return what is stored, by name."""
    parts = (obj.codebook, ("codes", "turns", "cells")), (obj.shape, ("hull_m", "points_m", "normals", "colours_bgr"))
    named = {name: getattr(part, name) for part, names in parts if part is not None for name in names}
    return {name: array for name, array in named.items() if array is not None}


def read_object(spec: ObjectSpec, files: Mapping[str, bytes], folder: str, version: int) -> ObjectModel:
    """Check and read one object's folder. Raises `ValueError` or `KeyError` for damage."""
    array, codebook, shape = partial(_checked_array, files, folder), None, None
    if f"{folder}codes.npy" in files:
        codes = array("codes", "i1", -1, -1)
        codebook = Codebook(codes, array("turns", "i2", len(codes), 4), array("cells", "i2", len(codes)))
        numbered = codebook.cells.min() == 0 and np.bincount(codebook.cells).all()
        if not (numbered and codes.any(1).all() and codebook.turns.any(1).all()):
            raise ValueError(f"the codebook of {spec.label} is invalid")
    if not _is_valid(spec.symmetry):
        raise ValueError(f"the symmetry of {spec.label} is invalid")
    if f"{folder}hull_m.npy" in files and version == 1:
        shape = shape_from_surface(array("hull_m", "f8", -1, 3), array("surface", "f4", -1, 6))
    elif f"{folder}hull_m.npy" in files:
        hull_m, points_m = array("hull_m", "f8", -1, 3), array("points_m", "f4", -1, 3)
        colours = array("colours_bgr", "u1", len(points_m), 3) if f"{folder}colours_bgr.npy" in files else None
        shape = Shape(hull_m, points_m, array("normals", "i1", len(points_m), 3), spec.surfel_spacing_m or 0, colours)
    if shape and not 1e-4 * shape.radius_m < shape.spacing_m < shape.radius_m:
        raise ValueError(f"the shape of {spec.label} is invalid")
    return ObjectModel(spec, codebook, shape)


def _is_valid(symmetry: Symmetry) -> bool:
    units = [*symmetry.turns_xyzw, symmetry.spin_axis or (1,)]
    is_near = max(map(abs, symmetry.centre_m)) < _FURTHEST_M
    return is_near and 0 < len(symmetry.turns_xyzw) <= 72 and all(abs(math.hypot(*each) - 1) < 1e-3 for each in units)


def _checked_array(files: Mapping[str, bytes], folder: str, name: str, dtype: str, *shape: int) -> Array:
    found = _array(files[f"{folder}{name}.npy"])
    fits = found.ndim == len(shape) and all(want in (-1, got) for want, got in zip(shape, found.shape, strict=True))
    if found.dtype != dtype or not fits or not 0 < len(found) <= _MOST_POINTS.get(name, found.size):
        raise ValueError(f"{folder}{name}.npy is {found.dtype} {found.shape}")
    if found.dtype.kind == "f" and not np.abs(found).max() < _FURTHEST_M:
        raise ValueError(f"{folder}{name}.npy holds numbers that are huge or not finite")
    return found


def _array(data: bytes) -> Array:
    """View an `.npy` file, without allocating what its header claims."""
    file = io.BytesIO(data)
    np.lib.format.read_magic(file)
    shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(file)
    if fortran_order or not 0 <= math.prod(shape) <= len(data):
        raise ValueError("an array is not in C order, or is larger than its file")
    return np.frombuffer(data, dtype, math.prod(shape), file.tell()).reshape(shape)
