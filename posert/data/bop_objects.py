"""The objects of a BOP data set: their sizes, symmetries and meshes."""

import math
import re
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice, product
from pathlib import Path
from typing import Any

import numpy as np

from posert.arrays import Array
from posert.data.bop_json import blaming, numbers, read_numbered, rotation_in
from posert.errors import InputError
from posert.geometry import rotations
from posert.geometry.hull import outermost
from posert.geometry.symmetry import Symmetry
from posert.limits import MAX_FACES

_FIRST_FOLDERS = ("models", "models_cad", "models_eval")
_SPIN_STEPS = math.ceil(math.pi / 0.01)  # BOP's: no vertex moves by over 1% of the diameter between two
_MOST_SYMMETRIES = 1000
_PLY_BYTES = {"char": 1, "uchar": 1, "short": 2, "ushort": 2, "int": 4, "uint": 4, "float": 4, "double": 8}


@dataclass(frozen=True, eq=False)
class BopObject:
    """What a data set says of an object."""

    bounds_m: Array
    diameter_m: float
    symmetry: Symmetry
    symmetry_transforms: Array = field(default_factory=lambda: np.eye(4)[None])
    """(s, 4, 4) in metres, the identity first, as BOP samples them for MSSD and MSPD."""
    mesh: Path | None = None

    @cached_property
    def vertices_m(self) -> Array | None:
        """(v, 3) the vertices of its mesh, if the data set has it."""
        return read_vertices_m(self.mesh) if self.mesh else None

    @cached_property
    def hull_m(self) -> Array:
        """(k, 3) the outermost vertices or, with no mesh, the corners of the bounds."""
        return np.array([*product(*self.bounds_m.T)]) if self.vertices_m is None else outermost(self.vertices_m)


def bop_label(obj_id: int) -> str:
    """Return the name that BOP gives an object's mesh."""
    return f"obj_{obj_id:06d}"


def read_bop_objects(folder: Path) -> dict[str, BopObject]:
    """Read the objects of a data set, given it or one of its splits or scenes."""
    meshes = _model_files(folder, "obj_*.ply")
    by_label = {bop_label(int(path.stem[4:])): path for path in reversed(meshes) if path.stem[4:].isdecimal()}
    paths = _model_files(folder, "models_info.json")
    infos: dict[str, dict[str, Any]] = {}
    for path in reversed(paths):  # often only one of the folders states the symmetries
        for number, info in read_numbered(path).items():
            with blaming(f"{path}, object {number}"):
                infos[bop_label(number)] = infos.get(bop_label(number), {}) | info
    objects = {}
    for label in sorted(infos or by_label):
        with blaming(f"{paths[0] if paths else folder}, {label}"):
            objects[label] = _object(infos.get(label, {}), by_label.get(label))
    return objects


def _model_files(folder: Path, pattern: str) -> list[Path]:
    """Return the files in the nearest folders of models, the preferred folder's first."""
    for root in (folder, *folder.absolute().parents[:2], *folder.resolve().parents[:2]):
        folders = dict.fromkeys([*(root / name for name in _FIRST_FOLDERS), *sorted(root.glob("models_*"))])
        if paths := [path for models in folders for path in sorted(models.glob(pattern))]:
            return paths
    return []


def _object(info: dict[str, Any], mesh: Path | None) -> BopObject:
    if mesh and not {"min_x", "diameter"} <= info.keys():
        vertices_m = read_vertices_m(mesh)
        hull_m = outermost(vertices_m)
        low, size = vertices_m.min(0), np.ptp(vertices_m, axis=0)
        info = {"diameter": np.linalg.norm(hull_m[:, None] - hull_m, axis=2).max() * 1000} | info
    else:
        low, size = (
            np.hstack([numbers(info, f"{name}_{axis}", 1) for axis in "xyz"]) / 1000 for name in ("min", "size")
        )
    (diameter_mm,) = numbers(info, "diameter", 1)
    discrete, continuous = info.get("symmetries_discrete") or [], info.get("symmetries_continuous") or []
    if diameter_mm <= 0 or size.min() < 0 or len(discrete) > _MOST_SYMMETRIES or len(continuous) > 3:
        raise InputError("its diameter or size is not positive, or it has more symmetries than any object.")
    moves = np.array(
        [np.eye(4), *(numbers({"symmetries_discrete": m}, "symmetries_discrete", 16).reshape(4, 4) for m in discrete)]
    )
    moves[:, :3, 3] /= 1000
    turns = [rotation_in(move[:3, :3], "symmetries_discrete") for move in moves[1:]]
    axes = [numbers(spin, "axis", 3) for spin in continuous]
    if not all(axis.any() for axis in axes):
        raise InputError("the axis of a continuous symmetry is zero.")
    axes = [rotations.normalise(axis) for axis in axes]
    spins = [
        _spins(axis, numbers({"offset": [0, 0, 0]} | spin, "offset", 3) / 1000)
        for axis, spin in zip(axes, continuous, strict=True)
    ]
    if spins:
        moves = (np.concatenate(spins) @ moves[:, None]).reshape(-1, 4, 4)
    symmetry = Symmetry.generated_by(turns, axes[0] if axes else None, _fixed_point(moves, low + size / 2))
    return BopObject(np.stack([low, low + size]), float(diameter_mm) / 1000, symmetry, moves, mesh)


def _spins(axis: Array, offset_m: Array) -> Array:
    moves = np.tile(np.eye(4), (_SPIN_STEPS, 1, 1))
    angles = np.arange(_SPIN_STEPS) * (2 * np.pi / _SPIN_STEPS)
    moves[:, :3, :3] = rotations.to_matrix(rotations.from_rotvec(np.outer(angles, axis)))
    moves[:, :3, 3] = offset_m - moves[:, :3, :3] @ offset_m
    return moves


def _fixed_point(moves: Array, near_m: Array) -> Array:
    """Return the nearest point that a group of symmetries leaves in place: the mean of a point's images."""
    point: Array = (moves[:, :3, :3] @ near_m + moves[:, :3, 3]).mean(0)
    return point


def read_vertices_m(path: Path) -> Array:
    """Return the vertices of one of BOP's PLYs. It needs no trimesh, so that the plain install can evaluate."""
    with blaming(str(path)), path.open("rb") as file:
        header = ""
        while (line := file.readline(4096)) and not line.startswith(b"end_header"):
            header += line.decode("latin-1")
        first = re.split(r"(?m)^element\s", header)[1]
        columns = {name: kind for kind, name in re.findall(r"(?m)^property\s+(\w+)\s+(\w+)", first)}
        if not 0 < (count := int(first.split()[1])) <= 3 * MAX_FACES:
            raise InputError(f"it has {count:,} vertices.")
        if order := re.search(r"format\s+binary_(little|big)", header):
            sizes = [_PLY_BYTES.get(kind) or int(kind.lstrip("uintfloa")) // 8 for kind in columns.values()]
            number = "<f" if order[1] == "little" else ">f"
            layout = [
                (name, f"{number if name in 'xyz' else 'V'}{size}") for name, size in zip(columns, sizes, strict=True)
            ]
            rows = np.fromfile(file, np.dtype(layout), count)
            vertices_mm = np.column_stack([rows[axis] for axis in "xyz"])
        else:
            vertices_mm = np.loadtxt(
                islice(file, count), usecols=[list(columns).index(axis) for axis in "xyz"], ndmin=2
            )
        if len(vertices_mm) < count or not np.isfinite(vertices_mm).all():
            raise InputError("it is cut short, or has vertices that are not finite.")
        return np.asarray(vertices_mm / 1000.0, float)
