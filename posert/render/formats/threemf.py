"""3MF. trimesh reads the geometry and assembles the parts; it has no colours, so those are read here."""

import io
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import trimesh
from lxml import etree
from PIL import ImageColor

from posert.errors import InputError
from posert.render.formats.assets import decode_texture
from posert.render.formats.parts import Part, placed_meshes

_UNITS_M = {"micron": 1e-6, "millimeter": 1e-3, "centimeter": 0.01, "inch": 0.0254, "foot": 0.3048, "meter": 1.0}


def read_3mf(path: Path, shape_only: bool) -> list[Part]:
    """Read everything on a 3MF file's build plate."""
    objects: list[Any] = []
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(renamed := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            if name.lower().endswith(".model"):
                model = etree.fromstring(data, etree.XMLParser(huge_tree=True, resolve_entities=False))
                for element in model.iter("{*}object"):
                    element.set("name", str(len(objects)))  # to know it again in trimesh's scene
                    objects.append(element)
                data = etree.tostring(model)
            archive.writestr(name, data)
    scene, parts = trimesh.load_scene(io.BytesIO(renamed.getvalue()), "3mf", process=False), []
    for name, mesh, matrix in placed_meshes(scene):
        unit_m = _UNITS_M[mesh.metadata["units"].removesuffix("s")]
        part = Part(mesh.vertices, mesh.faces, placement=matrix, unit_m=unit_m)
        parts += [part] if shape_only else _painted(part, objects[int(name)], files)
    return parts


def _painted(part: Part, element: Any, files: dict[str, bytes]) -> list[Part]:
    """Split an object by the groups of properties that its triangles use."""
    resources: Any = {resource.get("id"): resource for resource in element.getparent()}
    groups, indices = [], []
    for triangle in element.iter("{*}triangle"):
        first = triangle.get("p1", element.get("pindex", 0))
        groups.append(triangle.get("pid", element.get("pid", "")))
        indices.append([int(first), int(triangle.get("p2", first)), int(triangle.get("p3", first))])
    parts = []
    for key in dict.fromkeys(groups):
        own = np.array(groups) == key
        piece, corners, group = replace(part, faces=part.faces[own]), np.array(indices)[own], resources.get(key)
        kind = None if group is None else etree.QName(group).localname
        if kind in ("basematerials", "colorgroup"):
            colours = [
                ImageColor.getrgb(each.get("displaycolor") or each.get("color"))[:3]
                for each in group.iter("{*}base", "{*}color")
            ]
            piece = replace(piece, colours_rgb=np.array(colours)[corners] / 255)
        elif kind == "texture2dgroup":
            uv = np.array([[each.get("u"), each.get("v")] for each in group.iter("{*}tex2coord")], float)
            name = resources[group.get("texid")].get("path").lstrip("/")
            piece = replace(piece, texture_bgr=decode_texture(files.get(name, b""), name), uv=uv[corners])
        elif kind is not None:
            raise InputError(f"its colours are {kind}, which posert does not read. Export a GLB, or pass --shape-only")
        parts.append(piece)
    return parts
