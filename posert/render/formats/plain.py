"""STL and OFF, which have no materials."""

import io
import re
from pathlib import Path

import numpy as np
import trimesh

from posert.errors import InputError
from posert.render.formats.assets import as_text
from posert.render.formats.face_counts import binary_stl_faces
from posert.render.formats.parts import Part, placed_meshes, typed_colours


def read_stl(path: Path, shape_only: bool) -> list[Part]:
    """Read a binary or ASCII STL."""
    data = path.read_bytes()
    if (count := binary_stl_faces(data)) is None:
        data = as_text(data).encode("ascii", "replace")
        if data.lower().rfind(b"endsolid") < data.lower().rfind(b"endfacet"):
            raise InputError("it is cut short: it has no last endsolid. Copy it again")
    elif 0 <= len(data) - (84 + 50 * count) < 50:  # some programs add a few bytes
        data = data[: 84 + 50 * count]
    else:
        raise InputError(f"it is damaged or cut short: its size does not fit its {count:,} faces. Copy it again")
    scene = trimesh.load_scene(io.BytesIO(data), "stl", process=False)
    return [Part(mesh.vertices, mesh.faces) for _, mesh, _ in placed_meshes(scene)]


def read_off(path: Path, shape_only: bool) -> list[Part]:
    """Read an OFF, with the vertex colours of its COFF form."""
    text = re.sub("#.*", "", as_text(path.read_bytes()))
    mesh = trimesh.load_mesh(io.BytesIO(text.encode()), "off", process=False)
    if shape_only or "COFF" not in text:
        return [Part(mesh.vertices, mesh.faces)]
    rows = text.partition("COFF")[2].strip().splitlines()[1:]
    colours = np.loadtxt([row for row in rows if row.strip()][: len(mesh.vertices)], usecols=(3, 4, 5))
    return [Part(mesh.vertices, mesh.faces, typed_colours(colours)[mesh.faces])]
