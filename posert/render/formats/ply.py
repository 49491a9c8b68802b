"""PLY, with MeshLab's several textures."""

import io
import re
from pathlib import Path
from typing import Any

import numpy as np
from trimesh.exchange.ply import load_ply

from posert.arrays import Array
from posert.errors import InputError
from posert.render.formats.assets import as_text, read_texture
from posert.render.formats.parts import Part, typed_colours

_HEADER_LINE = r"(?i:ply)|format\s.+|element\s+\S+\s+\d+|property(\s+list\s+\w+)?\s+\w+\s+\S+|end_header"
_COLOUR_NAMES = (("red", "green", "blue"), ("diffuse_red", "diffuse_green", "diffuse_blue"), ("r", "g", "b"))
_UV_NAMES = (("_texture_u", "_texture_v"), ("_texture_s", "_texture_t"), ("_u", "_v"), ("_s", "_t"))


def read_ply(path: Path, shape_only: bool) -> list[Part]:
    """Read a binary or ASCII PLY. A texture comes before vertex colours, and those before face colours."""
    vertex, face, texture_names = _columns(path.read_bytes())
    polygons = face.get("vertex_indices", face.get("vertex_index"))
    if polygons is None:
        return []
    corners, owners = _fans(polygons)
    vertices, faces = np.column_stack([vertex[axis] for axis in "xyz"]), _flat(polygons)[corners].astype(np.int64)
    if shape_only:
        return [Part(vertices, faces)]
    colours = _group(vertex, _COLOUR_NAMES)
    if colours is not None:
        colours = typed_colours(colours)[faces]
    if (colours is None or not np.ptp(colours)) and (of_faces := _group(face, _COLOUR_NAMES)) is not None:
        colours = typed_colours(of_faces)[owners, None]
    uv: Array | None
    if "_texcoord" in face:
        uv = _flat(face["_texcoord"]).reshape(-1, 2)[corners]
    else:
        uv = None if (of_vertices := _group(vertex, _UV_NAMES)) is None else of_vertices[faces]
    if not texture_names or (uv is None and colours is not None):
        return [Part(vertices, faces, colours)]
    numbers = np.ravel(face["texnumber"])[owners] if "texnumber" in face else np.zeros(len(faces), int)
    if numbers.max() >= len(texture_names):
        raise InputError(
            f"it uses {numbers.max() + 1} textures, and names fewer. Export it again, or pass --shape-only"
        )
    parts = []
    for number in np.unique(numbers):
        own = numbers == number
        if number < 0:
            parts.append(Part(vertices, faces[own], None if colours is None else colours[own]))
        else:
            texture = read_texture(texture_names[number], path.parent)
            parts.append(Part(vertices, faces[own], None, texture, None if uv is None else uv[own]))
    return parts


def _columns(data: bytes) -> tuple[dict[str, Array], dict[str, Array], list[str]]:
    """Return the properties of the vertices and of the faces, and the names of the textures."""
    if not re.search(rb"format\s+binary", data[:4096]):
        data = re.sub(r"\n\s+", "\n", as_text(data).lstrip()).encode()
    if not (end := re.search(rb"\nend_header[ \t\r]*\n", data)):
        raise ValueError("it has no PLY header")
    header = as_text(data[: end.end()])
    names = re.findall(r"(?im)^comment\s+TextureFile\s+(.+)", header)
    header = re.sub(r"(?im)^(?![ \t]*(?:ply|format|element|property|end_header)\b).*\n", "", header)
    if wrong := [line for line in header.splitlines() if not re.fullmatch(_HEADER_LINE, line.strip())]:
        raise ValueError(f"its header has the line {wrong[0]!r:.80}, which is not PLY")
    if re.search(r"element\s+face\s+[1-9]", header) and not re.search(r"\svertex_ind(ex|ices)\s", header):
        raise ValueError("its faces have no property vertex_indices")
    # Hidden from trimesh, which would split the vertices at seams and lose track of their colours.
    header = re.sub(r"(?m)^(property\s.*\s)((?:texture_)?[uvst]|texcoord)[ \t]*$", r"\1_\2", header)
    loaded = load_ply(io.BytesIO(header.encode() + data[end.end() :]), skip_materials=True)
    vertex, face = (_properties(loaded["metadata"]["_ply_raw"].get(name)) for name in ("vertex", "face"))
    return vertex, face, names


def _properties(element: dict[str, Any] | None) -> dict[str, Array]:
    if not element or not element["length"]:
        return {}
    columns = {name: element["data"][name] for name in element["properties"]}
    if any(len(column) != element["length"] for column in columns.values()):
        raise InputError("it is cut short: it has fewer rows than its header promises. Copy it again")
    return {name: column["f1"] if column.dtype.names else column for name, column in columns.items()}


def _group(columns: dict[str, Array], spellings: tuple[tuple[str, ...], ...]) -> Array | None:
    names = next((names for names in spellings if set(names) <= columns.keys()), None)
    return None if names is None else np.column_stack([columns[name] for name in names])


def _flat(lists: Array) -> Array:
    return np.concatenate(list(lists)) if lists.dtype == object else lists.ravel()


def _fans(polygons: Array) -> tuple[Array, Array]:
    """Return (f, 3) places in the flat list of corners, and the polygon that each triangle is of."""
    sides = np.array([*map(len, polygons)]) if polygons.dtype == object else np.full(len(polygons), polygons.shape[1])
    counts = np.maximum(sides - 2, 0)
    owners = np.repeat(np.arange(len(sides)), counts)
    first, step = (np.cumsum(sides) - sides)[owners], np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
    return np.column_stack([first, first + step + 1, first + step + 2]), owners
