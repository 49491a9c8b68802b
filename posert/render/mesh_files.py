"""Reading a mesh file of any format as one `Mesh`."""

import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np
from trimesh import transform_points

from posert.arrays import Array
from posert.errors import InputError
from posert.limits import MAX_MESH_BYTES
from posert.render.formats import dae, gltf, obj, plain, ply, threemf
from posert.render.formats.face_counts import least_faces
from posert.render.formats.parts import Part, check_face_count
from posert.render.mesh import Mesh

_READERS: dict[str, Callable[[Path, bool], list[Part]]] = {
    ".ply": ply.read_ply,
    ".obj": obj.read_obj,
    ".stl": plain.read_stl,
    ".off": plain.read_off,
    ".glb": gltf.read_gltf,
    ".gltf": gltf.read_gltf,
    ".step": gltf.read_step,
    ".stp": gltf.read_step,
    ".dae": dae.read_dae,
    ".3mf": threemf.read_3mf,
}
MESH_SUFFIXES = tuple(_READERS)
UNITS_M = {"m": 1.0, "cm": 0.01, "mm": 0.001, "in": 0.0254}
_UNPAINTED = 0.7
_WRONG_UNIT = "The file states its own unit, so export it again with the right one."
# What CAD programs give a part that nobody has painted. Those that use a plain grey need no entry.
_CAD_DEFAULTS_RGB = {
    "SolidWorks": (202, 209, 238),
    "CATIA": (210, 210, 255),
    "Creo": (224, 242, 255),
    "FreeCAD": (204, 204, 230),
    "FreeCAD's themes": (114, 121, 128),
    "NX": (152, 170, 175),
    "Onshape": (157, 207, 237),
    "OpenSCAD": (249, 215, 44),
}

_log = logging.getLogger(__name__)


def load_object(path: Path, units: str | None = None, *, shape_only: bool = False) -> Mesh:
    """Read a mesh of a real object, report its size, and refuse an implausible one."""
    mesh, stated_m = _read(path, shape_only)
    mesh = mesh.stretched(np.full(3, stated_m or UNITS_M[units or "m"]))
    size = np.ptp(mesh.bounds_m, axis=0)
    if size.max() > (30 if units or stated_m else 3):
        cure = "Check --units." if units else "If it was saved in millimetres, pass --units mm; if not, --units m."
        raise InputError(f"{path} is {size.max():.3g} m long. {_WRONG_UNIT if stated_m else cure}")
    if size.max() < 0.003:
        cure = _WRONG_UNIT if stated_m else "If it was saved in metres, pass --units m."
        raise InputError(f"{path} is {size.max() * 1000:.3g} mm long. {cure}")
    look = "textured" if mesh.textures_bgr else "no colour" if mesh.colours_bgr is None else "coloured"
    _log.info("%s: %.0f x %.0f x %.0f mm, %d faces, %s", path.name, *size * 1000, len(mesh.faces), look)
    return mesh


def read_mesh(path: Path, *, shape_only: bool = False) -> Mesh:
    """Read all of a file's parts as one mesh, in the file's own unit."""
    return _read(path, shape_only)[0]


def _read(path: Path, shape_only: bool) -> tuple[Mesh, float | None]:
    if path.suffix.lower() not in MESH_SUFFIXES:
        raise InputError(f"{path} is not a mesh format that posert reads ({', '.join(MESH_SUFFIXES)}).")
    if not path.is_file():
        raise InputError(f"{path} does not exist.")
    if path.stat().st_size > MAX_MESH_BYTES:
        raise InputError(f"{path} is over {MAX_MESH_BYTES:,} bytes. Decimate it.")
    try:
        check_face_count(least_faces(path))
        parts = [part for part in _READERS[path.suffix.lower()](path, shape_only) if len(part.faces)]
        check_face_count(sum(len(part.faces) for part in parts))
        mesh = _welded(parts)
        return mesh if shape_only else _painted(mesh, parts), parts[0].unit_m
    except InputError as error:
        raise InputError(f"Cannot use {path}: {error}.") from error
    except ModuleNotFoundError:
        raise
    except Exception as error:  # the libraries' parsers raise whatever they happen to meet
        raise InputError(f"Cannot read {path} as a mesh: {error}") from error


def _welded(parts: list[Part]) -> Mesh:
    if not parts:
        raise InputError("it has no faces. If it is a point cloud, reconstruct a surface from it first")
    points, corners, count = [], [], 0
    for part in parts:
        used, faces = np.unique(part.faces, return_inverse=True)
        if used[0] < 0 or used[-1] >= len(part.vertices) or not np.isfinite(part.vertices[used]).all():
            raise InputError("it is damaged, with vertices that are missing or not finite")
        points.append(transform_points(part.vertices[used], part.placement))
        corners.append(faces.reshape(-1, 3) + count)
        count += len(used)
    vertices, merged = np.unique(np.concatenate(points), axis=0, return_inverse=True)
    mesh = Mesh(vertices, merged.reshape(-1)[np.concatenate(corners)])
    if not np.isfinite(mesh.area_vectors).all() or not mesh.area_vectors.any():
        raise InputError("it has no surface: its faces are empty or not finite")
    return mesh


def _painted(mesh: Mesh, parts: list[Part]) -> Mesh:
    colours, uvs, which, textures = [], [], [], dict[int, Array]()
    for part in parts:
        count, texture, number = len(part.faces), part.texture_bgr, -1
        plain_rgb = np.full(3, _UNPAINTED if texture is None else 1.0)
        bgr = (plain_rgb if part.colours_rgb is None else part.colours_rgb)[..., ::-1]
        if texture is not None and part.uv is None:
            bgr = bgr * texture.mean((0, 1)) / 255
        elif texture is not None:
            textures[id(texture)] = texture
            number = list(textures).index(id(texture))
        colours.append(np.broadcast_to(bgr, (count, 3, 3)))
        uvs.append(part.uv if number >= 0 and part.uv is not None else np.broadcast_to(0.0, (count, 3, 2)))
        which.append(np.full(count, number))
    if not textures and any(part.texture_bgr is not None for part in parts):
        raise InputError("it has a texture, but no texture coordinates. Export it with its UVs, or pass --shape-only")
    colour = np.nan_to_num(np.concatenate(colours, dtype=np.float32)).clip(0, 1)
    if not textures and _is_unpainted(colour):
        return mesh
    uv = np.nan_to_num(np.concatenate(uvs, dtype=np.float32)) if textures else None
    return Mesh(mesh.vertices_m, mesh.faces, colour, uv, tuple(textures.values()), np.concatenate(which))


def _is_unpainted(colours_bgr: Array) -> bool:
    """One grey, or a CAD program's default colour, says nothing of the real object."""
    others = colours_bgr.reshape(-1, 3)
    for rgb in _CAD_DEFAULTS_RGB.values():
        others = others[np.abs(others - np.array(rgb[::-1], np.float32) / 255).max(1) > 2.5 / 255]
    return not len(others) or bool(np.ptp(others) < 0.05)
