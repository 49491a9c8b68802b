"""glTF 2, and STEP by way of it.

trimesh reads the geometry. Materials are read here: it rounds linear colours to bytes, and drops texture transforms.
"""

import base64
import importlib
import io
import json
import shutil
import struct
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import trimesh
from trimesh.resolvers import ZipResolver

from posert.arrays import Array
from posert.errors import InputError
from posert.render.formats.assets import as_text, decode_texture, find_asset, read_bounded, read_texture, rewrapped
from posert.render.formats.parts import Part, check_face_count, placed_meshes, srgb_from_linear, unit_range

Json = dict[str, Any]

_DRACO = "KHR_draco_mesh_compression"
_UNREAD_EXTENSIONS = {"EXT_meshopt_compression", "KHR_meshopt_compression", "EXT_mesh_gpu_instancing"}
_WRAPS = {33071: "clamp", 33648: "mirror"}
_TRIANGLES, _STRIP, _FAN = 4, 5, 6


def read_step(path: Path, shape_only: bool) -> list[Part]:
    """Tessellate a STEP file, in metres."""
    import cascadio

    with tempfile.TemporaryDirectory() as folder:
        converted = Path(folder, "part.glb")
        cascadio.step_to_glb(str(shutil.copyfile(path, Path(folder, "part.step"))), str(converted))
        if not converted.exists():
            raise ValueError("it holds no STEP shape")
        return [replace(part, unit_m=1.0) for part in read_gltf(converted, shape_only)]


def read_gltf(path: Path, shape_only: bool) -> list[Part]:
    """Read a `.glb` or a `.gltf`."""
    tree, buffers = _read_container(path)
    primitives = [primitive for mesh in tree.get("meshes", []) for primitive in mesh["primitives"]]
    materials: list[Json] = [tree["materials"][each["material"]] if "material" in each else {} for each in primitives]
    for number, primitive in enumerate(primitives):
        primitive["material"] = number
        # trimesh hands over attributes that begin with an underscore as they are.
        for owner in (primitive, primitive.get("extensions", {}).get(_DRACO, {})):
            owner["attributes"] = {
                "_" * (key != "POSITION") + key: at for key, at in owner.get("attributes", {}).items()
            }
    bare = {key: value for key, value in tree.items() if key not in ("images", "textures")} | {
        "materials": [{"name": str(number)} for number in range(len(primitives))],
        "buffers": [{"uri": str(number)} for number in range(len(buffers))],
    }
    resolver = ZipResolver({str(number): data for number, data in enumerate(buffers)})
    scene = trimesh.load_scene(io.BytesIO(json.dumps(bare).encode()), "gltf", resolver, process=False)
    image_of = cache(lambda number: _image(tree, buffers, number, path.parent))

    @cache
    def part_named(name: str) -> Part:
        mesh = scene.geometry[name]
        number = int(mesh.visual.material.name)
        if len(mesh.faces) and not mesh.vertices.any():
            raise ValueError("a part could not be decompressed")
        position = tree["accessors"][primitives[number]["attributes"]["POSITION"]]
        top = {5120: 127, 5121: 255, 5122: 32767, 5123: 65535}.get(position["componentType"], 1)
        part = Part(mesh.vertices / (top if position.get("normalized") else 1), mesh.faces)
        if shape_only:
            return part
        attributes = {
            key[1:]: unit_range(mesh.vertex_attributes[key])
            if tree["accessors"][at].get("normalized") or key == "_COLOR_0"
            else mesh.vertex_attributes[key]
            for key, at in primitives[number]["attributes"].items()
            if key != "POSITION"
        }
        return _painted(part, attributes, materials[number], tree, image_of)

    return [replace(part_named(name), placement=matrix) for name, _, matrix in placed_meshes(scene)]


def _read_container(path: Path) -> tuple[Json, list[bytes]]:
    with path.open("rb") as file:
        is_binary = (head := file.read(20)).startswith(b"glTF")
        tree = json.loads(as_text(file.read(struct.unpack("<I", head[12:16])[0]) if is_binary else head + file.read()))
        _check(tree)
        file.read(8)
        return tree, [_fetch(each["uri"], path) if "uri" in each else file.read() for each in tree.get("buffers", [])]


def _check(tree: Json) -> None:
    """Refuse what is too large, and what trimesh would read wrongly."""
    accessors, counts = tree.get("accessors", []), []
    unread = _UNREAD_EXTENSIONS & {*tree.get("extensionsRequired", [])}
    unread |= {"EXT_mesh_gpu_instancing"} & {*tree.get("extensionsUsed", [])}
    for mesh in tree.get("meshes", []):
        counts.append(0)
        for primitive in mesh["primitives"]:
            corners = accessors[primitive.get("indices", primitive["attributes"]["POSITION"])]["count"]
            counts[-1] += {_TRIANGLES: corners // 3, _STRIP: corners - 2}.get(primitive.get("mode", _TRIANGLES), 0)
            if primitive.get("mode") == _FAN or any(
                "sparse" in accessors[at] for at in primitive["attributes"].values()
            ):
                unread.add("triangle fans or sparse accessors")
            if _DRACO in primitive.get("extensions", {}):
                importlib.import_module("DracoPy")  # without it, trimesh returns zeros
    check_face_count(sum(counts[node["mesh"]] for node in tree.get("nodes", []) if "mesh" in node))
    check_face_count(max((accessor["count"] // 3 for accessor in accessors), default=0))
    if unread:
        raise InputError(f"it uses {', '.join(sorted(unread))}, which posert does not read. Export it without")


def _fetch(uri: str, path: Path) -> bytes:
    if uri.startswith("data:"):
        return base64.b64decode(uri.partition(",")[2])
    if (found := find_asset(uri, path.parent)) is None:
        raise InputError(f"its geometry is in {uri}, which is missing. Put it beside the mesh")
    return read_bounded(found)


def _image(tree: Json, buffers: list[bytes], number: int, folder: Path) -> Array:
    image = tree["images"][number]
    name = f"{image.get('name', number)} ({image.get('mimeType', 'embedded')})"
    if "bufferView" in image:
        view = tree["bufferViews"][image["bufferView"]]
        start = view.get("byteOffset", 0)
        return decode_texture(buffers[view["buffer"]][start : start + view["byteLength"]], name)
    uri = image["uri"]
    return decode_texture(_fetch(uri, folder), name) if uri.startswith("data:") else read_texture(uri, folder)


def _painted(
    part: Part, attributes: dict[str, Array], material: Json, tree: Json, image_of: Callable[[int], Array]
) -> Part:
    """The factor, the vertex colours and the texture multiply. Only the texture is in sRGB."""
    metal = material.get("pbrMetallicRoughness", {})
    glossy = material.get("extensions", {}).get("KHR_materials_pbrSpecularGlossiness", {})
    factor = metal.get("baseColorFactor", glossy.get("diffuseFactor"))
    use = metal.get("baseColorTexture", glossy.get("diffuseTexture"))
    if use is None and "emissiveTexture" in material and factor and not any(factor[:3]):  # how some scans avoid shading
        factor, use = None, material["emissiveTexture"]
    if factor is not None or "COLOR_0" in attributes:
        linear = attributes["COLOR_0"][:, :3] if "COLOR_0" in attributes else np.ones((len(part.vertices), 3))
        part = replace(part, colours_rgb=srgb_from_linear(linear * (factor or [1, 1, 1])[:3])[part.faces])
    if use is None:
        return part
    texture = tree["textures"][use["index"]]
    image = image_of(
        next(each["source"] for each in (texture, *texture.get("extensions", {}).values()) if "source" in each)
    )
    transform = use.get("extensions", {}).get("KHR_texture_transform", {})
    if (uv := attributes.get(f"TEXCOORD_{transform.get('texCoord', use.get('texCoord', 0))}")) is None:
        return replace(part, texture_bgr=image)
    cos, sin = np.cos(transform.get("rotation", 0)), np.sin(transform.get("rotation", 0))
    uv = (uv * np.array(transform.get("scale", 1.0))) @ [[cos, -sin], [sin, cos]] + transform.get("offset", 0)
    sampler = tree["samplers"][texture["sampler"]] if "sampler" in texture else {}
    modes = _WRAPS.get(sampler.get("wrapS", 0), "repeat"), _WRAPS.get(sampler.get("wrapT", 0), "repeat")
    image, uv = rewrapped(image, uv * [1, -1] + [0, 1], modes)
    return replace(part, texture_bgr=image, uv=uv[part.faces])
