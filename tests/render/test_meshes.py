import numpy as np
import pytest
import trimesh
from PIL import Image

from posert import Camera, InputError
from posert.data.images import read_image
from posert.data.labels import read_labels
from posert.geometry import rotations
from posert.render.mesh import Mesh
from posert.render.mesh_files import load_object
from posert.render.raycast import Renderer
from posert.render.shading import lit_plainly
from posert.render.symmetries import find_symmetry
from tests.world import BOX, DATA, ROOT, needs_data

SIZE = np.array([0.08, 0.06, 0.04])
QUADS = "".join(f"v {x} {y} {z}\n" for x in (-0.04, 0.04) for y in (-0.03, 0.03) for z in (-0.02, 0.02))
QUADS += "f 1 2 4 3\nf 5 7 8 6\nf 1 5 6 2\nf 3 4 8 7\nf 1 3 7 5\nf 2 6 8 4\n"


def view(mesh):
    rotation = rotations.to_matrix(rotations.from_angles(np.array([30.0, 30, 0])))
    translation = np.array([0, 0, 0.4]) - rotation @ mesh.centre_m
    return Renderer(mesh).render(rotation, translation, Camera(200, 200, 31.5, 31.5), (64, 64))


def test_depth_of_a_sphere_is_exact():
    ball = trimesh.creation.icosphere(5, 0.1)
    camera = Camera(100, 100, 32, 32)
    seen = Renderer(Mesh(ball.vertices, ball.faces)).render(np.eye(3), np.array([0, 0, 0.5]), camera, (65, 65))
    assert seen.depth_m[32, 32] == pytest.approx(0.4, abs=1e-4)
    assert seen.mask.sum() == pytest.approx(np.pi * 100**2 / 24, rel=0.01)
    assert np.allclose(seen.normals[32, 32], [0, 0, -1], atol=0.01)


@pytest.mark.parametrize("kind", ["ply", "obj", "stl", "off", "glb", "quads", "flipped", "parts", "far"])
def test_every_way_of_saving_a_box_draws_the_same(tmp_path, kind):
    box = trimesh.creation.box(SIZE)
    expected, path = view(Mesh(box.vertices.copy(), box.faces.copy())), tmp_path / "é.OBJ"
    if kind == "quads":
        path.write_text(QUADS)
    elif kind == "flipped":
        trimesh.Trimesh(box.vertices, np.vstack([box.faces[::2], box.faces[1::2, ::-1]])).export(path)
    elif kind == "parts":
        scene = trimesh.Scene()
        for side in (-0.02, 0.02):
            moved = trimesh.transformations.translation_matrix([side, 0, 0])
            scene.add_geometry(trimesh.creation.box(SIZE / [2, 1, 1]), transform=moved)
        scene.export(path := tmp_path / "parts.glb")
    elif kind == "far":
        box.apply_translation([500, -300, 40]).export(path)
    else:
        box.export(path := tmp_path / f"box.{kind}")
    mesh = load_object(path)
    assert np.allclose(mesh.centre_m, [500, -300, 40] if kind == "far" else 0, atol=1e-6)
    assert np.allclose(view(mesh).depth_m, expected.depth_m, atol=1e-4)
    assert np.allclose(view(mesh).normals, expected.normals, atol=0.01)


def test_step_files_bring_their_own_unit():
    pytest.importorskip("cascadio")
    for units in (None, "mm"):
        assert np.allclose(load_object(ROOT / "tests/data/wedge.step", units).bounds_m, [[0, 0, 0], SIZE], atol=1e-6)


def test_textures_and_colours_come_out_in_bgr(tmp_path):
    blue, green, red = view(load_object(BOX)).albedo_bgr[38, 36]
    assert red > 0.7 > 0.3 > max(blue, green)  # the A face
    box = trimesh.creation.box(SIZE)
    box.visual.vertex_colors = [255, 0, 0, 255]
    box.export(tmp_path / "red.ply")
    assert np.allclose(view(load_object(tmp_path / "red.ply")).albedo_bgr[32, 32], [0, 0, 1], atol=1e-4)


def test_a_missing_texture_is_named(tmp_path):
    (tmp_path / "a.obj").write_text("mtllib a.mtl\nusemtl m\nv 0 0 0\nv .1 0 0\nv 0 .1 0\nvt 0 0\nf 1/1 2/1 3/1\n")
    (tmp_path / "a.mtl").write_text("newmtl m\nmap_Kd skin.png\n")
    with pytest.raises(InputError, match=r"skin\.png, which is missing"):
        load_object(tmp_path / "a.obj")
    assert load_object(tmp_path / "a.obj", shape_only=True).colours_bgr is None
    Image.new("RGB", (8, 8), "red").save(tmp_path / "skin.png")
    assert load_object(tmp_path / "a.obj").textures_bgr


def test_what_is_no_object_is_refused(tmp_path):
    trimesh.creation.box(SIZE * 1000).export(tmp_path / "mm.stl")
    trimesh.PointCloud(np.eye(3)).export(tmp_path / "cloud.ply")
    (tmp_path / "junk.glb").write_bytes(b"junk" * 20)
    for name, message in (("mm.stl", "80 m long.*--units mm"), ("cloud.ply", "point cloud"), ("junk.glb", "junk.glb")):
        with pytest.raises(InputError, match=message):
            load_object(tmp_path / name)
    assert np.allclose(np.ptp(load_object(tmp_path / "mm.stl", "mm").bounds_m, axis=0), SIZE)


@pytest.mark.parametrize(
    ("shape", "turns", "spins"),
    [
        (trimesh.creation.box(SIZE), 4, False),
        (trimesh.creation.box(), 24, False),
        (trimesh.creation.cylinder(1, 3, sections=6), 12, False),
        (trimesh.creation.cylinder(1, 3), 2, True),
        (trimesh.creation.cone(1, 3), 1, True),
    ],
)
def test_symmetries_are_found_however_the_mesh_lies(shape, turns, spins):
    turned = shape.vertices @ rotations.to_matrix(rotations.normalise(np.array([1.0, 2, 3, 4]))).T + 5
    found = find_symmetry(Mesh(turned, shape.faces))
    assert (len(found.turns_xyzw), found.spin_axis is not None) == (turns, spins)


def test_print_breaks_a_symmetry():
    assert str(find_symmetry(load_object(BOX))) == "none"


@needs_data
@pytest.mark.parametrize(("name", "spins"), [("bowl", True), ("master_chef_can", False), ("mug", False)])
def test_of_the_scans_only_the_bowl_is_symmetric(name, spins):
    found = find_symmetry(load_object(DATA / "ycb-meshes" / name / "textured.obj"))
    assert (len(found.turns_xyzw), found.spin_axis is not None) == (1, spins)


@needs_data
@pytest.mark.parametrize("name", ["ape", "benchvise", "cam", "cat", "duck"])
def test_renders_match_the_reference_templates(name):
    renderer, overlaps = Renderer(load_object(DATA / "linemod-meshes" / f"{name}.ply", "mm")), []
    for row in [row for row in read_labels(DATA / "linemod-crops/templates.csv") if row.label == name][::30]:
        seen = renderer.render(rotations.to_matrix(row.quaternion_xyzw), row.translation_m, row.camera, (64, 64), 2)
        ours, theirs = lit_plainly(seen, 0.0).max(2) > 12, read_image(row.image).max(2) > 12
        overlaps.append((ours & theirs).sum() / (ours | theirs).sum())
    assert np.median(overlaps) > 0.9
