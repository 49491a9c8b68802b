"""BOP data sets in each layout that the benchmark publishes, and damaged ones."""

import json
from contextlib import suppress

import cv2
import numpy as np
import pytest
import trimesh
from scipy.io import savemat

from posert import InputError
from posert.data.bop import read_bop_objects
from posert.data.datasets import read_dataset
from posert.data.sample import crop_samples, select
from tests.world import DATA, needs_data

# A plate of 100 x 50 mm, whose middle is at x = 10 mm, a metre from a camera with a focal length of 200 px.
INFO = {"diameter": 112, "min_x": -40, "min_y": -25, "min_z": 0, "size_x": 100, "size_y": 50, "size_z": 0.001}
HALF_TURN = [-1, 0, 0, 20, 0, -1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1]
BOX = [24, 19, 44, 29]


def write_bop(root, sensors=("",), models="models", kind="rgb", **info):
    (scene := root / "test/000002").mkdir(parents=True)
    (root / models).mkdir()
    (root / models / "models_info.json").write_text(json.dumps({"5": INFO | info}))
    files = {
        "gt": [{"cam_R_m2c": [1, 0, 0, 0, 1, 0, 0, 0, 1], "cam_t_m2c": [0, 0, 1000], "obj_id": 5}],
        "gt_info": [{"bbox_obj": [24, 19, 20, 10], "visib_fract": 0.5}],
        "camera": {"cam_K": [200, 0, 31.5, 0, 200, 23.5, 0, 0, 1], "depth_scale": 0.1},
    }
    for sensor in sensors:
        for name, content in files.items():
            (scene / f"scene_{name}{sensor}.json").write_text(json.dumps({"7": content}))
        write_image(scene / f"{kind}{sensor}/000007.tif", np.zeros((48, 64), np.uint8))
        write_image(scene / f"depth{sensor}/000007.tif", np.full((48, 64), 10_000, np.uint16))
    return scene


def write_image(path, image):
    path.parent.mkdir(exist_ok=True)
    cv2.imwrite(str(path), image)


def test_each_sensor_has_its_own_files_and_tif_depth(tmp_path):
    write_bop(tmp_path, ("_cam1", "_photoneo"), kind="gray")
    rows = read_dataset(tmp_path)
    assert len(rows) == 2
    (row,) = select(rows, ["sensor=photoneo"])
    assert (row.image.parent.name, row.depth.parent.name) == ("gray_photoneo", "depth_photoneo")
    assert row.read_depth() == pytest.approx(1.0)


@pytest.mark.parametrize("models", ["models", "models_cad", "models_eval"])
def test_symmetries_keep_their_offsets_in_any_models_folder(tmp_path, models):
    scene = write_bop(tmp_path, models=models, symmetries_discrete=[HALF_TURN])
    plate = read_bop_objects(scene)["obj_000005"]
    assert len(plate.symmetry.turns_xyzw) == 2
    assert np.allclose(plate.symmetry_transforms @ [0.06, 0.025, 0, 1], [[0.06, 0.025, 0, 1], [-0.04, -0.025, 0, 1]])


def test_a_continuous_symmetry_is_sampled_as_bop_does(tmp_path):
    write_bop(tmp_path, symmetries_continuous=[{"axis": [0, 0, 1], "offset": [5, 0, 0]}])
    plate = read_bop_objects(tmp_path)["obj_000005"]
    circle = (plate.symmetry_transforms @ [0.015, 0, 0, 1])[:, :3] - [0.005, 0, 0]
    assert np.linalg.norm(circle, axis=1) == pytest.approx([0.01] * 315)
    assert plate.symmetry.centre_m == pytest.approx([0.005, 0, 0], abs=1e-6)


@pytest.mark.parametrize("given", ["bounds", "ascii", "binary", "masks"])
def test_boxes_are_worked_out_where_the_data_set_states_none(tmp_path, given):
    (scene := write_bop(tmp_path)).joinpath("scene_gt_info.json").unlink()
    if given != "bounds":
        (tmp_path / "models/models_info.json").unlink()
        with pytest.raises(InputError, match="no box for obj_000005"):
            read_dataset(tmp_path)
    if given == "masks":
        for kind, right in (("mask", 44), ("mask_visib", 29)):
            (mask := np.zeros((48, 64), np.uint8))[19:29, 24:right] = 255
            write_image(scene / kind / "000007_000000.png", mask)
    elif given != "bounds":
        plate = trimesh.creation.box([100, 50, 0.001], vertex_colors=[9, 9, 9]).apply_translation([10, 0, 0])
        plate.export(tmp_path / "models/obj_000005.ply", encoding=given)
    (row,) = read_dataset(tmp_path)
    assert row.box_xyxy == pytest.approx(BOX, abs=0.01)
    assert row.columns.get("visible") == ("0.25" if given == "masks" else None)


@needs_data
def test_worked_out_boxes_are_those_that_bop_publishes(tmp_path):
    (scene := tmp_path / "test/000002").mkdir(parents=True)
    (tmp_path / "models").symlink_to(DATA / "lmo/models")
    for name in ("rgb", "scene_gt.json", "scene_camera.json"):
        (scene / name).symlink_to(DATA / "lmo/test/000002" / name)
    ours = {(row.image.name, row.label): row.box_xyxy for row in read_dataset(tmp_path)}
    gaps = [np.abs(ours[row.image.name, row.label] - row.box_xyxy).max() for row in read_dataset(DATA / "lmo")]
    assert np.percentile(gaps, 95) < 2.5


def test_a_whole_frame_with_depth_needs_a_box_and_a_crop_does_not(tmp_path):
    for name, shape in (("frame", (480, 640)), ("crop", (224, 224))):
        write_image(tmp_path / f"{name}.png", np.full(shape, 1000, np.uint16))
    rows = "".join(f"{name}.png,a,0,0,0,1,0,0,1,600,600,319.5,239.5,{name}.png\n" for name in ("frame", "crop"))
    (tmp_path / "a.csv").write_text(f"image,label,qx,qy,qz,qw,tx,ty,tz,fx,fy,cx,cy,depth\n{rows}")
    frame, crop = read_dataset(tmp_path / "a.csv")
    assert crop_samples([crop], 8, rgbd=True)[0].shape == (1, 8, 8, 4)
    with pytest.raises(InputError, match="depth and no box"):
        crop_samples([frame], 8)
    hull_m = np.array([[-0.1, -0.05, 0], [0.1, 0.05, 0]])
    assert frame.boxed_by(hull_m).box_xyxy == pytest.approx([260, 210, 380, 270])


JUNK = [None, True, "", "x", -1, 0, 0.5, 1e300, 10**400, float("nan"), [], [[]], {}, {"7": 1}, [0] * 9, [1] * 16]


def mutated(value, rng):
    """Replace or remove one value, at any depth."""
    if not isinstance(value, dict | list) or not value or rng.random() < 0.12:
        return JUNK[rng.integers(len(JUNK))]
    keys, copy = list(value if isinstance(value, dict) else range(len(value))), value.copy()
    key = keys[rng.integers(len(keys))]
    copy[key] = mutated(value[key], rng)
    if rng.random() < 0.08:
        del copy[key]
    return copy


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("has_info", [True, False])
def test_a_damaged_bop_folder_is_read_soundly_or_refused_by_name(tmp_path, has_info):
    spin = {"axis": [0, 0, 1], "offset": [10, 0, 0]}
    scene = write_bop(tmp_path, symmetries_discrete=[HALF_TURN], symmetries_continuous=[spin])
    if not has_info:
        (scene / "scene_gt_info.json").unlink()
    rng = np.random.default_rng(0)
    for path in sorted(tmp_path.rglob("*.json")):
        whole = path.read_text()
        for _ in range(60):
            path.write_text(
                json.dumps(mutated(json.loads(whole), rng))[: rng.choice([9999, rng.integers(99)], p=[0.9, 0.1])]
            )
            try:
                for row in read_dataset(tmp_path):
                    assert np.isfinite([*row.box_xyxy, *row.translation_m, row.depth_unit_m, row.camera.fx]).all()
                    assert np.linalg.norm(row.quaternion_xyzw) == pytest.approx(1)
                assert all(np.isfinite(each.symmetry_transforms).all() for each in read_bop_objects(tmp_path).values())
            except InputError as error:
                assert str(tmp_path) in str(error)
        path.write_text(whole)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["ascii", "binary", "pascal"])
def test_damaged_bytes_in_a_data_set_are_read_or_refused(tmp_path, kind):
    if kind == "pascal":
        (lists := tmp_path / "PASCAL/VOCdevkit/VOC2012/ImageSets/Main").mkdir(parents=True)
        (lists / "val.txt").write_text("a")
        (path := tmp_path / "Annotations/car_pascal/a.mat").parent.mkdir(parents=True)
        car = {
            "class": "car",
            "bbox": BOX,
            "viewpoint": {"azimuth": 4.0, "elevation": 1.0, "theta": 3.0, "distance": 5},
        }
        savemat(path, {"record": {"filename": "a.jpg", "objects": [car]}}, do_compression=True)
    else:
        (write_bop(tmp_path) / "scene_gt_info.json").unlink()
        trimesh.creation.box([100, 50, 10]).export(path := tmp_path / "models/obj_000005.ply", encoding=kind)
    whole, rng = path.read_bytes(), np.random.default_rng(0)
    assert len(read_dataset(tmp_path)) == 1
    for _ in range(60):
        at = rng.integers(len(whole))
        path.write_bytes(whole[:at] + rng.bytes(1) + whole[at + rng.choice([1, 1, 4, 9999]) :])
        with suppress(InputError):
            assert all(np.isfinite(row.box_xyxy).all() for row in read_dataset(tmp_path))
