"""COLLADA, as ROS robots use it. The axes stay as the file has them, as they do in RViz."""

import io
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import collada
import numpy as np
from lxml import etree

from posert.arrays import Array
from posert.errors import InputError
from posert.render.formats.assets import as_text, read_texture
from posert.render.formats.parts import Part, check_face_count, unless_blank

_STAGING = ("library_animations", "library_cameras", "library_lights", "instance_camera", "instance_light")
_NUMBERS = ("color", "float", "float_array", "matrix", "rotate", "scale", "translate")
_LOOKS = ("library_effects", "library_images", "library_materials", "bind_material")


def read_dae(path: Path, shape_only: bool) -> list[Part]:
    """Read a COLLADA scene."""
    text = re.sub(r"^\s*<\?xml.*?\?>", "", as_text(path.read_bytes()))
    root = etree.fromstring(text, etree.XMLParser(huge_tree=True, resolve_entities=False, remove_comments=True))
    # Exporters often get these wrong. Without them, any error that is left matters.
    etree.strip_elements(root, *(f"{{*}}{tag}" for tag in _STAGING + _LOOKS * shape_only))
    for element in root.iter(*(f"{{*}}{tag}" for tag in _NUMBERS)):  # some write their locale's decimal commas
        element.text = (element.text or "").replace(",", ".")
    for unit in root.iterfind("{*}asset/{*}unit[@meter]"):
        unit.set("meter", unit.get("meter").replace(",", "."))
    try:
        document = collada.Collada(io.BytesIO(etree.tostring(root)))
    except collada.common.DaeError as error:
        cure = "" if shape_only else ", or pass --shape-only if only a material is at fault"
        raise InputError(f"it is not valid COLLADA ({error}). Export it again{cure}") from error
    scene, unit_m = document.scene or document.scenes[0], document.assetInfo.unitmeter
    texture_of = cache(lambda name: read_texture(name, path.parent))
    parts, count = [], 0
    for geometry in (*scene.objects("geometry"), *(skin.geometry for skin in scene.objects("controller"))):
        for primitive in geometry.primitives():
            if len(primitive) and not isinstance(primitive, collada.lineset.BoundLineSet):
                triangles = primitive.triangleset() if hasattr(primitive, "triangleset") else primitive
                check_face_count(count := count + len(triangles))
                # A metre is also what exporters write when they know no unit, so --units may overrule it.
                part = Part(triangles.vertex, triangles.vertex_index, unit_m=None if unit_m == 1 else unit_m)
                parts.append(part if shape_only else _painted(part, triangles, geometry, texture_of))
    return parts


def _painted(part: Part, triangles: Any, geometry: Any, texture_of: Callable[[str], Array]) -> Part:
    effect = triangles.material.effect if triangles.material else None
    diffuse = effect and (effect.emission if effect.shadingtype == "constant" else effect.diffuse)
    if isinstance(diffuse, collada.material.Map):
        bound = geometry.materialnodebysymbol[triangles.original.material].inputs
        wanted = next((str(number) for name, _, number in bound if name == diffuse.texcoord), None)
        sets = [str(source[3]) for source in triangles.original.sources.get("TEXCOORD", [])]
        at = sets.index(wanted) if wanted in sets else 0
        uv = triangles.texcoordset[at][triangles.texcoord_indexset[at]][..., :2] if sets else None
        return replace(part, texture_bgr=texture_of(diffuse.sampler.surface.image.path), uv=uv)
    colours = None
    for offset, *_, source in triangles.original.sources.get("COLOR", [])[:1]:
        colours = source.data[triangles.original.index[..., offset]][..., :3]
    if unless_blank(colours) is None and diffuse is not None:
        colours = np.array(diffuse[:3])
    return replace(part, colours_rgb=colours)
