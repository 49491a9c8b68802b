"""Wavefront OBJ and its MTL material libraries."""

import io
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import numpy as np
from trimesh.exchange.obj import load_obj
from trimesh.geometry import triangulate_quads
from trimesh.resolvers import ZipResolver

from posert.arrays import Array
from posert.errors import InputError
from posert.render.formats.assets import as_text, find_asset, need_asset, read_bounded, read_texture, rewrapped
from posert.render.formats.parts import Part, typed_colours, unless_blank

_MAP_OPTION = re.compile(r"-(?:([ost]|mm)((?: +[-+]?[\d.]+(?:[eE][-+]?\d+)?(?= )){1,3})|([a-z]+) +(\S+)) +")


@dataclass
class _Material:
    folder: Path
    statements: dict[str, str] = field(default_factory=dict)

    @property
    def colour_map(self) -> str | None:
        return self.statements.get("map_kd") or self.statements.get("map_ka")


def read_obj(path: Path, shape_only: bool) -> list[Part]:
    """Read an OBJ. A texture comes before vertex colours, and those before a material's colour."""
    text = _tidied(as_text(path.read_bytes()))
    libraries = re.findall(r"\nmtllib +(.+)", text)
    numbers = {"": 0}  # trimesh only has to group the faces, so it gets numbered, empty materials
    text = re.sub(r"\nusemtl\b(.*)", lambda use: f"\nusemtl {numbers.setdefault(_name(use[1]), len(numbers))}", text)
    text = "mtllib stubs\nusemtl 0" + re.sub(r"\n(?:mtllib|[ogs])\b.*", "", text)
    stubs = ZipResolver({"stubs": "".join(f"newmtl {number}\n" for number in numbers.values()).encode()})
    meshes = list(load_obj(io.StringIO(text), stubs).get("geometry", {}).values())
    names = [list(numbers)[int(mesh["visual"].material.name)] for mesh in meshes]
    materials = {} if shape_only else _assigned(names, _materials(path, libraries, len(numbers) > 1), bool(libraries))
    parts, texture_of = [], cache(read_texture)
    for mesh, name in zip(meshes, names, strict=True):
        faces, uv, colours = triangulate_quads(mesh["faces"]), mesh["visual"].uv, mesh.get("vertex_colors")
        colours = None if colours is None else typed_colours(colours)[faces]
        part = Part(mesh["vertices"], faces, colours, uv=None if uv is None else np.asarray(uv)[faces])
        parts.append(_painted(part, materials[name], texture_of) if name in materials else part)
    return parts


def _tidied(text: str) -> str:
    """Rewrite what OBJ allows and trimesh misreads: tabs, indents, comments and relative indices."""
    text = re.sub(r"\n *#.*", "", "\n" + text.replace("\t", " ")).replace("\\\n", " ")
    text = re.sub(r"\n\s+", "\n", text)
    if "#" in text:  # names keep theirs, as in 3ds Max's "Material #25"
        text = re.sub(r"(\n(?:v[tn]?|f|Kd) [^#\n]*)#.*", r"\1", text)
    if not re.search(r"\nf .*-", text):
        return text
    seen, lines = Counter[str](), text.split("\n")
    for row, line in enumerate(lines):
        key, _, rest = line.partition(" ")
        seen[key] += 1
        if key == "f":
            corners = [zip(corner.split("/"), ("v", "vt", "vn"), strict=False) for corner in rest.split()]
            indices = [[str(seen[kind] + 1 + int(at)) if "-" in at else at for at, kind in each] for each in corners]
            lines[row] = "f " + " ".join(map("/".join, indices))
    return "\n".join(lines)


def _name(text: str) -> str:
    return " ".join(text.split()).strip('"')


def _materials(path: Path, libraries: list[str], is_used: bool) -> dict[str, _Material]:
    folder, own = path.parent, find_asset(f"{path.stem}.mtl", path.parent)
    files = [own] if own and is_used and not libraries else []
    for line in dict.fromkeys(libraries):  # one name with spaces in it, or several names
        names = [line] if find_asset(line, folder) else re.split(r'(?i)(?<=\.mtl)"? +', line.strip())
        files += [find_asset(name, folder) or own or need_asset(name, folder) for name in names]
    materials: dict[str, _Material] = {}
    for file in files:
        material = _Material(file.parent)
        for key, value in re.findall(r"\n(\w+) +(.*)", _tidied(as_text(read_bounded(file)))):
            if key.lower() == "newmtl":
                material = materials[_name(value)] = _Material(file.parent)
            material.statements[key.lower()] = value.strip()
    return materials


def _assigned(names: list[str], materials: dict[str, _Material], has_library: bool) -> dict[str, _Material]:
    """Return the material of each group of faces, unless that would lose a texture or all the colours."""
    folded = {name.casefold(): material for name, material in materials.items()}
    found = {name: material for name in names if (material := materials.get(name) or folded.get(name.casefold()))}
    if len(names) == len(materials) == 1:
        return {names[0]: next(iter(materials.values()))}
    lacking = [name for name in names if name not in found and name not in ("", "None", "(null)", "default")]
    drops_texture = any(each.colour_map and each not in found.values() for each in materials.values())
    if (lacking and has_library and (drops_texture or not found)) or (materials and names and not found):
        cause = f"its material {lacking[0]} is in no MTL file" if lacking else "no usemtl line picks a material"
        raise InputError(f"{cause}, so its texture or colour is unknown. Export it again, or pass --shape-only")
    return found


def _painted(part: Part, material: _Material, texture_of: Callable[[str, Path], Array]) -> Part:
    has_colours = unless_blank(part.colours_rgb) is not None
    if (name := material.colour_map) and not (has_colours and part.uv is None):
        options = {}
        while option := _MAP_OPTION.match(name):
            options[option[1] or option[3]], name = option[2] or option[4], name[option.end() :]
        texture, uv = texture_of(name, material.folder), part.uv
        if uv is not None:
            scale, offset = (
                np.array([*options.get(key, "").split(), plain, plain][:2], float)
                for key, plain in (("s", 1), ("o", 0))
            )
            mode = "clamp" if options.get("clamp") == "on" else "repeat"
            texture, uv = rewrapped(texture, uv * scale + offset, (mode, mode))
        return Part(part.vertices, part.faces, None, texture, uv)
    if has_colours or "kd" not in material.statements:
        return part
    diffuse = np.array(material.statements["kd"].replace(",", ".").split()[:3], float)
    return replace(part, colours_rgb=np.resize(diffuse / 255 if diffuse.max() > 2 else diffuse, 3))
