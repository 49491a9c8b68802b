"""Meshes as other tools write them. Most are one square, whose quarters should be red, green, blue and brown."""

import base64
import io
import json
import re
import struct
import tracemalloc
import zipfile
from contextlib import suppress

import numpy as np
import pytest
import trimesh
from PIL import Image

from posert import InputError
from posert.render.formats import face_counts
from posert.render.mesh_files import load_object

COLOURS = np.array([[220, 30, 30], [30, 200, 30], [30, 30, 220], [120, 60, 20]], np.uint8)
LINEAR = ((COLOURS / 255 + 0.055) / 1.055) ** 2.4
CENTRES = np.array([[0.25, 0.25], [0.75, 0.25], [0.25, 0.75], [0.75, 0.75]])  # with v upwards
UV = (CENTRES[:, None] + np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) / 4).reshape(-1, 2)
VERTICES = np.column_stack([UV / 10, np.zeros(16)])
QUADS = np.arange(16).reshape(4, 4)
FACES = QUADS[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
PICTURE = COLOURS[[[2, 3], [0, 1]]].repeat(4, 0).repeat(4, 1)


def png(picture=PICTURE):
    Image.fromarray(np.ascontiguousarray(picture)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def rows(array, start=""):
    return "".join(start + " ".join(map(str, row)) + "\n" for row in np.asarray(array, object).tolist())


def seen(path):
    """Return the RGB colour of each quarter."""
    mesh = load_object(path)
    assert np.allclose(mesh.bounds_m, [[0, 0, 0], [0.1, 0.1, 0]], atol=1e-4)
    count, quarter = len(mesh.faces), (mesh.vertices_m[mesh.faces].mean(1)[:, :2] > 0.05) @ [1, 2]
    colours = mesh.colour_at(np.arange(count), np.full((count, 3), 1 / 3))[:, ::-1] * 255
    return np.array([colours[quarter == each].mean(0) for each in range(4)])


def assert_right(path):
    assert np.abs(seen(path) - COLOURS).max() < 2


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def gltf(path, material=None, image=None, sampler=None, **attributes):
    def uri(data):
        return "data:application/octet-stream;base64," + base64.b64encode(data).decode()

    arrays = {"POSITION": VERTICES, **attributes, "indices": FACES.reshape(-1, 1).astype("u2")}
    arrays = {name: array.astype("f4") if array.dtype == float else array for name, array in arrays.items()}
    primitive = {"attributes": {name: at for at, name in enumerate(list(arrays)[:-1])}, "indices": len(arrays) - 1}
    tree = {
        "asset": {"version": "2.0"},
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [primitive | ({"material": 0} if material else {})]}],
        "materials": [{"pbrMetallicRoughness": material or {}}],
        "textures": [{"source": 0, "sampler": 0}],
        "samplers": [sampler or {}],
        "images": [{"uri": uri(image or png())}],
        "buffers": [{"uri": uri(array.tobytes()), "byteLength": array.nbytes} for array in arrays.values()],
        "bufferViews": [{"buffer": at, "byteLength": array.nbytes} for at, array in enumerate(arrays.values())],
        "accessors": [
            {
                "bufferView": at,
                "count": len(array),
                "type": ["SCALAR", "VEC2", "VEC3"][array.shape[1] - 1],
                "componentType": 5126 if array.dtype == "f4" else 5123,
                "normalized": array.dtype == "u2" and name != "indices",
            }
            for at, (name, array) in enumerate(arrays.items())
        ],
    }
    return write(path, json.dumps(tree))


def textured(**transform):
    return {"baseColorTexture": {"index": 0, "extensions": {"KHR_texture_transform": transform}}}


DOWN = UV * [1, -1] + [0, 1]
GLTF = {
    "vertex colours": {"COLOR_0": LINEAR.repeat(4, 0)},
    "16-bit colours": {"COLOR_0": (LINEAR.repeat(4, 0) * 65535).astype("u2")},
    "colours times a factor": {"material": {"baseColorFactor": [0.8] * 4}, "COLOR_0": LINEAR.repeat(4, 0) / 0.8},
    "16-bit uv": {"material": textured(), "TEXCOORD_0": (DOWN * 65535).astype("u2")},
    "second uv": {"material": textured(texCoord=1), "TEXCOORD_0": UV, "TEXCOORD_1": DOWN},
    "scaled": {"material": textured(scale=[16, 4], offset=[0.5, 0]), "TEXCOORD_0": (DOWN - [0.5, 0]) / [16, 4]},
    # In the extension's own example, a quarter turn and this offset take (0, 0) to (0, 1) and (1, 0) to (0, 0).
    "turned": {"material": textured(rotation=np.pi / 2, offset=[0, 1]), "TEXCOORD_0": UV[:, ::-1]},
    "mirrored": {"material": textured(), "TEXCOORD_0": 2 - DOWN, "sampler": {"wrapS": 33648, "wrapT": 33648}},
    "clamped": {"material": textured(), "TEXCOORD_0": DOWN * 4 - 1.5, "sampler": {"wrapS": 33071, "wrapT": 33071}},
}


@pytest.mark.parametrize("kind", GLTF)
def test_gltf_colours_are_as_a_viewer_shows_them(tmp_path, kind):
    assert_right(gltf(tmp_path / "a.gltf", **GLTF[kind]))


def test_a_dark_gltf_factor_keeps_its_precision(tmp_path):
    path = gltf(tmp_path / "a.gltf", {"baseColorFactor": [0.0015, LINEAR[3, 1], LINEAR[3, 0], 1]})
    assert np.abs(seen(path) - [5, 60, 120]).max() < 1


def test_draco_is_decoded_with_its_texture(tmp_path):
    pytest.importorskip("DracoPy")
    visual = trimesh.visual.TextureVisuals(
        UV, trimesh.visual.material.PBRMaterial(baseColorTexture=Image.fromarray(PICTURE))
    )
    data = trimesh.Trimesh(VERTICES, FACES, visual=visual, process=False).export(file_type="glb", extension_draco=True)
    assert b"KHR_draco_mesh_compression" in data
    assert_right(write(tmp_path / "a.glb", data))


OBJ = rows(VERTICES, "v ") + rows(UV, "vt ") + "usemtl Material #25\n"
OBJ += rows([[f"{at}/{at}" for at in quad] for quad in QUADS + 1], "f ")


def obj(folder, statement="map_Kd skin.png", text=OBJ, encoding="utf-8"):
    write(folder / "a b.mtl", f"# Gehäuse\nnewmtl Material #25\n\tKd 0.6 0.6 0.6\n\t{statement}\n".encode(encoding))
    return write(folder / "part.obj", f"# Gehäuse, with its mtllib\nmtllib a b.mtl\n{text}".encode(encoding))


@pytest.mark.parametrize(
    ("written", "found"),
    [
        ("-bm 1.0 -s 1 1 1 -o 0 0 -clamp on 2 my skin.png", "m/2 my skin.png"),
        ('"my skin.png"', "m/my skin.png"),
        ("my%20skin.png", "m/my skin.png"),
        (r"C:\Users\scan\Maps\SKIN.PNG", "m/maps/skin.png"),
        (r"..\maps\skin.png", "maps/skin.png"),
        ("package://robot/meshes/skin.png", "m/skin.png"),
        ("skin.png", "materials/textures/skin.png"),
        ("grün.png", "m/gru\N{COMBINING DIAERESIS}n.png"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "latin-1", "utf-16"])
def test_a_texture_is_found_however_it_is_written(tmp_path, written, found, encoding):
    write(tmp_path / found, png())
    assert_right(obj(tmp_path / "m", f"map_Kd {written}", encoding=encoding))


def test_objs_of_other_shapes_are_read(tmp_path):
    write(tmp_path / "skin.png", png())
    assert_right(obj(tmp_path, text=OBJ.replace("usemtl Material #25\n", "")))
    assert_right(obj(tmp_path, text=OBJ.replace(" ", "\t").replace("\n", "\r\n  ")))
    relative = "".join(
        rows(VERTICES[q], "v ") + rows(UV[q], "vt ") + "f -4/-4 -3/-3 -2/-2 -1/-1 # quad\n" for q in QUADS
    )
    assert_right(obj(tmp_path, text=relative))
    coloured = rows(np.hstack([VERTICES, COLOURS.repeat(4, 0) / 255]), "v ") + OBJ[OBJ.index("vt ") :]
    assert_right(obj(tmp_path, "", coloured))
    write(tmp_path / "skin.png", png(np.roll(PICTURE, 4, 1)))
    assert_right(obj(tmp_path, "map_Kd -o 0.5 0 0 skin.png"))


def test_textures_of_more_than_8_bits_are_decoded(tmp_path):
    import OpenEXR

    light = LINEAR[[[2, 3], [0, 1]]].astype("f4")
    OpenEXR.File({"type": OpenEXR.scanlineimage}, {"RGB": light}).write(str(tmp_path / "skin.exr"))
    assert_right(obj(tmp_path, "map_Kd skin.exr"))
    write(tmp_path / "skin.png", png(PICTURE[..., 0].astype("u2") * 257))
    assert np.allclose(seen(obj(tmp_path)), COLOURS[:, :1], atol=1)


def test_a_texture_that_cannot_be_used_is_refused(tmp_path):
    write(tmp_path / "cut.png", png()[:60])
    write(tmp_path / "skin.png", png())
    bare = rows(VERTICES, "v ") + rows(FACES + 1, "f ")
    for make, cause in (
        (lambda: obj(tmp_path, "map_Kd cut.png"), "texture cut.png is damaged"),
        (lambda: obj(tmp_path, text=bare), "no texture coordinates"),
        (lambda: obj(tmp_path, "newmtl other", bare), "usemtl"),
        (lambda: gltf(tmp_path / "a.gltf", textured(), b"\xabKTX 20\xbb", TEXCOORD_0=DOWN), "cannot be decoded"),
    ):
        with pytest.raises(InputError, match=f"{cause}.*--shape-only"):
            load_object(path := make())
        assert len(load_object(path, shape_only=True).faces) == 8


def ply(path, vertex_properties, vertex_rows, face_properties, face_rows, comments=""):
    header = f"ply\nformat ascii 1.0\ncomment Gehäuse\nCreated by Blender\n{comments}element vertex 16\n"
    header += "".join(f"property {each}\n" for each in ("float x", "float y", "float z", *vertex_properties))
    header += f"element face {len(face_rows)}\n"
    header += "".join(f"property {each}\n" for each in ("list uchar int vertex_indices", *face_properties))
    vertices = [[*xyz, *rest] for xyz, rest in zip(VERTICES.tolist(), vertex_rows, strict=True)]
    faces = "".join(rows([row]) for row in face_rows)
    return write(path, f"{header}end_header\n{rows(vertices)}{faces}".encode("latin-1"))


def test_plys_keep_colours_beside_uvs_and_every_texture(tmp_path):
    path, rgb = tmp_path / "a.ply", ["uchar red", "uchar green", "uchar blue"]
    mixed = [[4, *quad] for quad in QUADS[:3]] + [[3, *face] for face in FACES[6:]]
    both = [[*uv, *colour] for uv, colour in zip(UV, COLOURS.repeat(4, 0), strict=True)]
    assert_right(ply(path, ["float s", "float t", *rgb], both, [], mixed))
    assert_right(ply(path, [], [[]] * 16, rgb, [[4, *quad, *COLOURS[at]] for at, quad in enumerate(QUADS)]))
    write(tmp_path / "0.png", png())
    write(tmp_path / "1.png", png(PICTURE[::-1]))
    faces = [[4, *quad, 8, *(DOWN if at % 2 else UV)[quad].ravel(), at % 2] for at, quad in enumerate(QUADS)]
    names = "comment TextureFile 0.png\ncomment TextureFile 1.png\n"
    assert_right(ply(path, [], [[]] * 16, ["list uchar float texcoord", "int texnumber"], faces, names))
    with pytest.raises(InputError, match="cut short"):
        load_object(write(path, path.read_bytes().rsplit(b"\n", 2)[0]))


def test_a_file_that_has_lost_part_of_itself_is_refused(tmp_path):
    path = obj(tmp_path)
    write(tmp_path / "a b.mtl", "")
    with pytest.raises(InputError, match="Material #25 is in no MTL file"):
        load_object(path)
    stl = trimesh.Trimesh(VERTICES, FACES).export(file_type="stl")
    assert len(load_object(write(tmp_path / "a.stl", stl + b"\r\n")).faces) == 8
    for damaged in (stl[:-1], stl + stl[84:]):
        with pytest.raises(InputError, match="does not fit its 8 faces"):
            load_object(write(tmp_path / "a.stl", damaged))
    with pytest.raises(InputError, match="the line 'property float my weight'"):
        load_object(ply(tmp_path / "a.ply", ["float my weight"], [[0]] * 16, [], [[3, 0, 1, 2]]))


def test_an_off_keeps_its_vertex_colours(tmp_path):
    vertices = rows(np.hstack([VERTICES, COLOURS.repeat(4, 0)]))
    assert_right(write(tmp_path / "a.off", f"COFF\n# Gehäuse\n16 4 0\n{vertices}{rows(QUADS, '4 ')}"))


def dae(path):
    import collada
    from collada import material, scene, source

    document = collada.Collada()
    document.assetInfo.unitname, document.assetInfo.unitmeter = "inch", 0.0254
    image = material.CImage("image", "../maps/skin.png")
    sampler = material.Sampler2D("sampler", surface := material.Surface("surface", image))
    effect = material.Effect("effect", [surface, sampler], "phong", diffuse=material.Map(sampler, "UV"))
    sources = [
        source.FloatSource("xyz", VERTICES / 0.0508, tuple("XYZ")),
        source.FloatSource("uv", UV.copy(), tuple("ST")),
    ]
    geometry, inputs = collada.geometry.Geometry(document, "square", "square", sources), source.InputList()
    inputs.addInput(0, "VERTEX", "#xyz")
    inputs.addInput(0, "TEXCOORD", "#uv", "0")
    geometry.primitives.append(geometry.createPolylist(QUADS.ravel(), np.full(4, 4), inputs, "skin"))
    binding = scene.MaterialNode("skin", skin := material.Material("skin", "skin", effect), [("UV", "TEXCOORD", "0")])
    node = scene.Node("node", [scene.GeometryNode(geometry, [binding])], [scene.ScaleTransform(2, 2, 2)])
    document.scene = scene.Scene("scene", [node])
    document.images, document.effects, document.materials = [image], [effect], [skin]
    document.geometries, document.scenes = [geometry], [document.scene]
    document.write(file := io.BytesIO())
    write(path.parent / "../maps/skin.png", png())
    return write(path, file.getvalue())


def three_mf(path):
    model = '<model xmlns="http://schemas.microsoft.com/3dmanufacturing/core/2015/02" unit="centimeter"><resources>'
    model += '<basematerials id="1">' + "".join(f'<base displaycolor="#{rgb.tobytes().hex()}FF"/>' for rgb in COLOURS)
    model += '</basematerials><object id="2" pid="1" pindex="0"><mesh><vertices>'
    model += "".join(f'<vertex x="{x - 3}" y="{y}" z="0"/>' for x, y in UV * 10) + "</vertices><triangles>"
    model += "".join(f'<triangle v1="{a}" v2="{b}" v3="{c}" p1="{a // 4}"/>' for a, b, c in FACES)
    model += '</triangles></mesh></object></resources><build><item objectid="2" transform="1 0 0 0 1 0 0 0 1 3 0 0"/>'
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("3D/3dmodel.model", model + "</build></model>")
    return path


def test_collada_and_3mf_bring_their_units_placements_and_colours(tmp_path):
    assert_right(path := dae(tmp_path / "meshes/a.dae"))
    assert_right(write(path, re.sub(r"(?<![.\d])(\d+)\.(\d+)(?![.\d])", r"\1,\2", path.read_text())))
    assert_right(three_mf(tmp_path / "a.3mf"))


@pytest.mark.parametrize(
    ("rgb", "is_painted"), [((202, 209, 238), False), ((160,) * 3, False), ((150, 200, 238), True)]
)
def test_a_cad_default_is_no_colour(tmp_path, rgb, is_painted):
    path = obj(tmp_path, "Kd {} {} {}".format(*np.array(rgb) / 255))
    assert (load_object(path).colours_bgr is not None) == is_painted


def test_too_many_faces_are_refused_from_the_header(tmp_path):
    count = 19_000_000
    with write(tmp_path / "a.stl", b"solid".ljust(80) + struct.pack("<I", count)).open("ab") as file:
        file.truncate(84 + 50 * count)
    write(tmp_path / "a.ply", f"ply\nformat binary_little_endian 1.0\nelement face {count}\nend_header\n")
    write(tmp_path / "a.off", f"OFF\n# large\n3 {count} 0\n")
    write(tmp_path / "a.dae", f'<COLLADA><triangles material="m" count="{count}">')
    write(tmp_path / "a.gltf", gltf(tmp_path / "a.gltf").read_text().replace('"count": 24', f'"count": {3 * count}'))
    tracemalloc.start()
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="over 5,000,000 faces"):
            load_object(path)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 20e6


def test_faces_are_counted_in_formats_with_no_header(tmp_path):
    trimesh.Trimesh(VERTICES, FACES).export(tmp_path / "a.stl", "stl_ascii")
    paths = tmp_path / "a.stl", obj(tmp_path), three_mf(tmp_path / "a.3mf")
    assert [face_counts.least_faces(path) for path in paths] == [8, 4, 8]


@pytest.mark.filterwarnings("ignore")
def test_a_damaged_mesh_is_read_or_refused(tmp_path):
    rng, square = np.random.default_rng(0), trimesh.Trimesh(VERTICES, FACES, vertex_colors=COLOURS.repeat(4, 0))
    write(tmp_path / "skin.png", png())
    paths = [obj(tmp_path), dae(tmp_path / "m/a.dae"), gltf(tmp_path / "a.gltf", **GLTF["scaled"])]
    paths += [write(tmp_path / f"a.{kind}", square.export(file_type=kind)) for kind in ("ply", "stl", "glb", "off")]
    for path in paths:
        whole = path.read_bytes()
        for _ in range(25):
            at = rng.integers(len(whole))
            write(path, whole[:at] + rng.bytes(rng.integers(3)) + whole[at + rng.choice([1, 5, 9999]) :])
            with suppress(InputError):
                mesh = load_object(path)
                assert all(np.isfinite(array).all() for array in mesh.sample(20, rng))
