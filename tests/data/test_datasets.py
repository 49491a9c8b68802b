import json

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.io import savemat

from posert import InputError
from posert.data.datasets import read_dataset
from posert.data.images import list_images, read_image
from posert.data.labels import read_labels
from posert.data.sample import select
from posert.geometry import rotations

CLEAN = "image,label,xmin,ymin,xmax,ymax,qx,qy,qz,qw\nin/a.png,ü,1.5,2,30,40,0,0.6,0,0.8\n"
SAVED = {
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "decimal commas": CLEAN.replace(",", ";").replace("1.5", "1,5").replace("0.", "0,"),
    "tabs": CLEAN.replace(",", "\t"),
    "header case and spaces": CLEAN.replace("image,label", " Image , LABEL "),
    "title and empty rows": "My labels,,\n\n" + CLEAN + ",,,,\n\n",
    "windows path": CLEAN.replace("/", "\\"),
    "not quite unit": CLEAN.replace("0.6,0,0.8", "0.606,0,0.808"),
}


def read(folder, text):
    (folder / "labels.csv").write_bytes(text.encode())
    return read_labels(folder / "labels.csv")


@pytest.mark.parametrize("kind", SAVED)
def test_a_spreadsheets_csv_reads_like_a_clean_one(tmp_path, kind):
    (row,) = read(tmp_path, SAVED[kind])
    assert (row.image, row.label, row.box_xyxy.tolist()) == (tmp_path / "in/a.png", "ü", [1.5, 2, 30, 40])
    assert np.allclose(row.quaternion_xyzw, [0, 0.6, 0, 0.8])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("0.6,0,0.8", "0,0,0", "unit length"),
        ("0.6", "nan", "qy is 'nan'"),
        ("30", "1", "inverted"),
        ("30", "", "xmax missing"),
        ("1.5", "1,5", "11 cells"),
        ("ü", "ü\x1b[0m", "control character"),
    ],
)
def test_a_bad_row_is_refused_by_number(tmp_path, old, new, cause):
    with pytest.raises(InputError, match=f"row 2: .*{cause}"):
        read(tmp_path, CLEAN.replace(old, new))


def test_mixed_decimal_marks_are_not_guessed(tmp_path):
    with pytest.raises(InputError, match="decimal commas"):
        read(tmp_path, SAVED["decimal commas"].replace("30", "1.234"))


@given(cut=st.integers(0, len(CLEAN)), junk=st.text(max_size=5))
def test_a_damaged_csv_never_crashes(tmp_path_factory, cut, junk):
    try:
        rows = read(tmp_path_factory.getbasetemp(), CLEAN[:cut] + junk + CLEAN[cut + 2 :])
        assert all(np.isclose(np.linalg.norm(row.quaternion_xyzw), 1) for row in rows)
    except InputError as error:
        assert "labels.csv" in str(error)


def test_images_as_people_have_them(tmp_path):
    grey = np.arange(48, dtype=np.uint8).reshape(6, 8) * 5
    (turned := Image.Exif())[0x0112] = 6
    Image.fromarray(grey).save(tmp_path / "10 größe.PNG")
    Image.fromarray(grey).convert("RGBA").save(tmp_path / "2.png")
    Image.fromarray(np.rot90(grey)).save(tmp_path / "3.JPG", exif=turned, quality=100)
    cv2.imwrite(str(tmp_path / "4.png"), grey.astype(np.uint16) * 257)
    (tmp_path / "._2.png").write_bytes(b"a resource fork")
    paths = list_images(tmp_path)
    assert [path.name for path in paths] == ["2.png", "3.JPG", "4.png", "10 größe.PNG"]
    for path in paths:
        assert np.abs(read_image(path) - grey[..., None].astype(int)).max() <= 2


def test_an_image_past_the_limit_is_refused_from_its_header(tmp_path):
    (tmp_path / "huge.pgm").write_bytes(b"P5 12000 12000 255 ")
    with pytest.raises(InputError, match="100,000,000 pixels"):
        read_image(tmp_path / "huge.pgm")


def test_a_bop_folder(tmp_path):
    scene = tmp_path / "test" / "000002"
    (scene / "rgb").mkdir(parents=True)
    Image.new("RGB", (8, 8)).save(scene / "rgb" / "000007.png")
    files = {
        "gt": [{"cam_R_m2c": [0, -1, 0, 1, 0, 0, 0, 0, 1], "cam_t_m2c": [10, 20, 900], "obj_id": 5}] * 2,
        "gt_info": [{"bbox_obj": [1, 2, 3, 4], "visib_fract": share} for share in (0.5, 0.9)],
        "camera": {"cam_K": [5, 0, 3, 0, 6, 2, 0, 0, 1]},
    }
    for name, content in files.items():
        (scene / f"scene_{name}.json").write_text(json.dumps({"7": content}))
    (row,) = select(read_dataset(tmp_path), ["visible>=0.7"])
    assert (row.label, row.box_xyxy.tolist(), row.camera.fy) == ("obj_000005", [1, 2, 4, 6], 6)
    assert np.allclose(rotations.to_matrix(row.quaternion_xyzw) @ [1, 0, 0] + row.translation_m, [0.01, 1.02, 0.9])


def test_a_pascal3d_folder(tmp_path):
    lists = tmp_path / "PASCAL/VOCdevkit/VOC2012/ImageSets/Main"
    lists.mkdir(parents=True)
    view = {"azimuth": 40.0, "elevation": 10.0, "theta": -3.0, "distance": 5.0}
    coarse = {"azimuth_coarse": 90.0, "elevation_coarse": 0.0, "distance": 0}
    for split, source, name, viewpoint in (("train", "imagenet", "a", coarse), ("val", "pascal", "b", view)):
        (lists / f"{split}.txt").write_text(name)
        car = {"class": "car", "bbox": [1, 1, 10, 20], "viewpoint": viewpoint, "truncated": int(name == "a")}
        folder = tmp_path / "Annotations" / f"car_{source}"
        folder.mkdir(parents=True)
        savemat(folder / f"{name}.mat", {"record": {"filename": f"{name}.jpg", "objects": [car, {"class": "dog"}]}})
    (trained,), (held,) = read_dataset(tmp_path, "train"), read_dataset(tmp_path, "val")
    assert (trained.columns["easy"], trained.columns["fine"], held.columns["easy"]) == ("0", "0", "1")
    assert (held.image, held.box_xyxy.tolist()) == (tmp_path / "Images/car_pascal/b.jpg", [0, 0, 10, 20])
    assert np.allclose(rotations.to_angles(held.quaternion_xyzw), [40, 10, -3])
