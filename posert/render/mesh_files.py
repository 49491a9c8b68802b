"""Reading PLY, OBJ, STL, OFF, GLB and STEP."""

import logging
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import trimesh

from posert.arrays import Array
from posert.errors import InputError
from posert.limits import MAX_FACES, MAX_MESH_BYTES
from posert.render.mesh import Mesh

MESH_SUFFIXES = (".ply", ".obj", ".stl", ".off", ".glb", ".gltf", ".step", ".stp")
UNITS_M = {"m": 1.0, "cm": 0.01, "mm": 0.001, "in": 0.0254}
_TEXTURE_PX = 1024

_log = logging.getLogger(__name__)


class _NotingResolver(trimesh.resolvers.FilePathResolver):
    """Finds a mesh's material and texture files, and notes those that trimesh would silently do without."""

    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self.missing: list[str] = []

    def get(self, name: str) -> bytes:
        try:
            return bytes(super().get(name.replace("\\", "/")))
        except (OSError, ValueError):
            self.missing.append(name.strip())
            raise


def load_object(path: Path, units: str | None = None, *, shape_only: bool = False) -> Mesh:
    """Read a mesh of a real object, report its size, and refuse an implausible one."""
    is_step = path.suffix.lower() in (".step", ".stp")  # states its own unit, and is read in metres
    mesh = read_mesh(path, shape_only=shape_only).stretched(np.full(3, 1.0 if is_step else UNITS_M[units or "m"]))
    size = np.ptp(mesh.bounds_m, axis=0)
    if size.max() > (30 if units or is_step else 3):
        cure = "Check --units." if units else "If it was saved in millimetres, pass --units mm; if not, --units m."
        raise InputError(f"{path} is {size.max():.3g} m long. {cure}")
    if size.max() < 0.003:
        raise InputError(f"{path} is {size.max() * 1000:.3g} mm long. If it was saved in metres, pass --units m.")
    look = "textured" if mesh.textures_bgr else "no colour" if mesh.colours_bgr is None else "coloured"
    _log.info("%s: %.0f x %.0f x %.0f mm, %d faces, %s", path.name, *size * 1000, len(mesh.faces), look)
    return mesh


def read_mesh(path: Path, *, shape_only: bool = False) -> Mesh:
    """Read all of a file's parts as one mesh, in the file's own unit."""
    if path.suffix.lower() not in MESH_SUFFIXES:
        raise InputError(f"{path} is not a mesh format that posert reads ({', '.join(MESH_SUFFIXES)}).")
    if not path.is_file():
        raise InputError(f"{path} does not exist.")
    if path.stat().st_size > MAX_MESH_BYTES:
        raise InputError(f"{path} is over {MAX_MESH_BYTES:,} bytes. Decimate it.")
    resolver = _NotingResolver(path)
    try:
        scene = trimesh.load_scene(str(path), resolver=resolver, process=False)
        placed = [scene.graph[node] for node in scene.graph.nodes_geometry]
    except Exception as error:  # trimesh's parsers raise whatever they happen to meet
        raise InputError(f"Cannot read {path} as a mesh: {error}") from error
    parts = [(matrix, scene.geometry[name]) for matrix, name in placed]
    parts = [(matrix, part) for matrix, part in parts if len(getattr(part, "faces", ()))]
    if not parts:
        raise InputError(f"{path} has no faces. If it is a point cloud, reconstruct a surface from it first.")
    if sum(len(part.faces) for _, part in parts) > MAX_FACES:
        raise InputError(f"{path} has over {MAX_FACES:,} faces. Decimate it.")
    if resolver.missing and not shape_only:
        raise InputError(
            f"{path} takes its texture or colours from {', '.join(resolver.missing)}, which is missing. "
            "Put it beside the mesh, or pass --shape-only."
        )
    if any(
        p.faces.min() < 0 or p.faces.max() >= len(p.vertices) or not np.isfinite(p.vertices).all() for _, p in parts
    ):
        raise InputError(f"{path} is damaged: it has vertices that are missing or not finite.")
    corners = np.concatenate([trimesh.transform_points(p.vertices, m)[p.faces] for m, p in parts]).reshape(-1, 3)
    vertices, faces = np.unique(corners, axis=0, return_inverse=True)
    mesh = Mesh(vertices, faces.reshape(-1, 3))
    if not mesh.area_vectors.any():
        raise InputError(f"{path} has no surface: all its faces are empty.")
    return mesh if shape_only else _painted(mesh, [part for _, part in parts])


def _painted(mesh: Mesh, parts: list[Any]) -> Mesh:
    colours, uvs, which, textures = [], [], [], list[Array]()
    for part in parts:
        colour, image = _appearance(part)
        colours.append(np.broadcast_to(0.7 if colour is None else colour[..., 2::-1] / 255, (len(part.faces), 3, 3)))
        uvs.append(np.zeros((len(part.faces), 3, 2)) if image is None else part.visual.uv[part.faces])
        which.append(np.full(len(part.faces), -1 if image is None else len(textures)))
        if image is not None:
            size = (min(image.width, _TEXTURE_PX), min(image.height, _TEXTURE_PX))
            textures.append(cv2.resize(np.asarray(image.convert("RGB"))[..., ::-1], size, interpolation=cv2.INTER_AREA))
    colour = np.concatenate(colours).astype(np.float32)
    if not textures and np.ptp(colour) < 0.05:
        return mesh  # one grey is a CAD program's default, and says nothing of the real object
    uv = np.nan_to_num(np.concatenate(uvs)).astype(np.float32) if textures else None
    return Mesh(mesh.vertices_m, mesh.faces, colour, uv, tuple(textures), np.concatenate(which))


def _appearance(part: Any) -> tuple[Array | None, Any]:
    """Return a part's RGB colours, broadcastable to its faces' corners, and its texture image."""
    visual = part.visual
    if visual.kind == "vertex":
        return visual.vertex_colors[part.faces], None
    if visual.kind == "face":
        return visual.face_colors[:, None], None
    if visual.kind != "texture":
        return None, None
    material = visual.material
    image = getattr(material, "baseColorTexture", None) or getattr(material, "image", None)
    if image is not None and visual.uv is not None and min(image.size) > 2:  # 2 x 2 is trimesh's placeholder
        return np.full(3, 255), image
    return np.asarray(material.main_color), None
