import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
import yaml

from posert import Camera, InputError
from tests.world import DATA, needs_data

K, D = [[400, 0, 320], [0, 402, 240], [0, 0, 1]], [-0.28, 0.07, 0.001, -0.0005, 0]
OTHER = [[500, 0, 310], [0, 500, 250], [0, 0, 1]]
PINHOLE = {"fx": 400, "fy": 402, "cx": 320, "cy": 240}
NAMED = {"k1": -0.28, "k2": 0.07, "p1": 0.001, "p2": -0.0005}
PLAIN = Camera(400, 402, 320, 240)
SIZED, BENT = replace(PLAIN, width=640, height=480), replace(PLAIN, distortion=D)
WHOLE = replace(SIZED, distortion=D)
FISH = replace(PLAIN, distortion=D[:4], fisheye=True)


@pytest.fixture(params=["json", "yaml"])
def load(request, tmp_path):
    def save_and_load(document, **options):
        path = tmp_path / f"camera.{request.param}"
        path.write_text((json.dumps if request.param == "json" else yaml.safe_dump)(document))
        return Camera.load(path, **options)

    return save_and_load


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        *(({"K": K, key: [D]}, BENT) for key in ("dist", "distortion", "distCoeffs", "dist_coefs", "coeffs", "D")),
        (PINHOLE | NAMED, BENT),
        (PINHOLE | {"distortion": NAMED}, BENT),
        ({"mtx": K, "distortion": {"model": "plumb_bob", "coefficients": D}}, BENT),
        ({"K": K, "radial_distortion": D[:2], "tangential_distortion": D[2:4]}, BENT),
        (PINHOLE | NAMED | {"k5": 0.1}, replace(PLAIN, distortion=[*D, 0, 0.1, 0])),
        ({"intrinsics": PINHOLE, "distortion": D, "image": {"width": 640, "height": 480}}, WHOLE),
        ({f"Camera.{key}": value for key, value in (PINHOLE | NAMED | {"cols": 640, "rows": 480}).items()}, WHOLE),
        *(({"K": K, key: [640, 480]}, SIZED) for key in ("image_size", "resolution", "size", "imageSize", "DIM")),
        *(({"K": K, key: [480, 640]}, SIZED) for key in ("image_size", "img_shape", "im_size")),
        ({"K": K, "shape": [480, 640, 3]}, SIZED),
        ({"K": K, "resolution": "640x480"}, SIZED),
        ({"K": K, "resolution": {"x": 640, "y": 480}}, SIZED),
        ({"K": K, "w": 640, "h": 480, "board": {"width": 9, "height": 6}}, SIZED),
        ({"K": K, "board_width": 9, "square_size": 0.025, "distance": 2, "model": "D435", "rms": 0.2}, PLAIN),
        ({"intrinsic_matrix": np.array(K).T.ravel().tolist(), "width": 640, "height": 480}, SIZED),
        ({"K": K, "rows": 6, "cols": 9, "size": 0.025, "sensor_width": 36, "min_dist": 30}, PLAIN),
        ({"K": K, "model": 2, "coeffs": [0] * 5}, PLAIN),
        ({"focal_length": [400, 402], "principal_point": [320, 240]}, PLAIN),
        ({"fx": 400, "fy": 402, "ppx": 320, "ppy": 240, "model": "distortion.brown_conrady", "coeffs": D}, BENT),
        ({"K": K, "D": D[:4], "fisheye": True}, FISH),
        ({"K": K, "D": D, "fisheye": False}, BENT),
        ({"K": K, "D": D[:4], "model": "fisheye"}, FISH),
        (PINHOLE | dict(zip(("k1", "k2", "k3", "k4"), D, strict=False), camera_model="OPENCV_FISHEYE"), FISH),
        ({"cam0": {"intrinsics": [400, 402, 320, 240], "distortion_model": "equi", "distortion_coeffs": D[:4]}}, FISH),
        ({"K": [[400, 3, 320], *K[1:]]}, replace(PLAIN, skew=3)),
        (PINHOLE | {"skew": 3}, replace(PLAIN, skew=3)),
        ({"K": K, "roi": {"x_offset": 0, "y_offset": 0, "width": 0, "height": 0, "do_rectify": False}}, PLAIN),
        (
            {"K": K, "roi": {"x_offset": 100, "y_offset": 40, "width": 320, "height": 240}},
            Camera(400, 402, 220, 200, (), 320, 240),
        ),
        ({"K": K, "size": [640, 480], "binning_x": 2, "binning_y": 2}, SIZED.for_frame(320, 240)),
        ({"mtx": K, "dist": D, "newcameramtx": OTHER, "roi": [5, 9, 600, 450]}, BENT),
        ({"color": PINHOLE, "depth": {"K": OTHER, "D": D}, "width": 640, "height": 480}, SIZED),
    ],
)
def test_whatever_changes_the_projection_is_read(load, document, expected):
    assert load(document) == expected


@pytest.mark.parametrize(
    ("extra", "named"),
    [
        ({"lens_distortion_terms": D}, "lens_distortion_terms"),
        ({"distortion": {"a": 0.1}}, "distortion.a"),
        ({"sensor_width": 1280, "sensor_height": 960}, "sensor_"),
        ({"width": 640, "height": 480, "image_size": [1280, 960]}, "image_size disagree"),
        ({"model": 4, "coeffs": D}, "model"),
        ({"dist_values": D}, "dist_values"),
        ({"xi": 1.2}, "xi"),
        ({"k7": 0.1}, "k7"),
        ({"camera_model": "omni"}, "camera_model"),
        ({"distortion_model": "fov"}, "distortion_model"),
        ({"roi": [100, 40, 320, 240]}, "roi"),
        ({"crop": {"left": 10}}, "crop"),
        ({"flip_horizontal": True}, "flip_horizontal"),
        ({"capture_size": [1280, 960]}, "capture_size"),
        ({"dist": D, "D": [0.1, 0, 0, 0, 0]}, "disagree"),
        ({"dist": D, "k1": 0.3}, "k1"),
        ({"dist": D[:3]}, "dist"),
        ({"fx": 800}, "fx"),
        ({"k1": 0.1, "k2": 0.1, "k3": 0.1, "k4": 0.1}, "fisheye"),
    ],
)
def test_or_is_refused_by_name(load, extra, named):
    with pytest.raises(InputError, match=rf"camera\.(json|yaml): .*{named}"):
        load({"K": K} | extra)


@pytest.mark.parametrize(
    ("document", "first", "second"),
    [
        ({"cam0": {"K": OTHER}, "cam1": {"K": K, "D": D}}, "cam0", "cam1"),
        ({"cameras": [{"name": "top", "K": OTHER}, {"name": "Côté", "K": K, "D": D}]}, "top", "Côté"),
        ({"M1": OTHER, "D1": [0] * 5, "M2": K, "D2": D, "T": [0.1, 0, 0]}, "1", "2"),
        ({"left_camera_matrix": OTHER, "right_camera_matrix": K, "dist_right": D}, "left", "right"),
    ],
)
def test_one_of_several_cameras_must_be_named(load, document, first, second):
    assert load(document, name=first) == Camera(500, 500, 310, 250)
    assert load(document, name=second) == BENT
    for name in (None, "absent"):
        with pytest.raises(InputError, match=f"(?=.*{first})(?=.*{second})"):
            load(document, name=name)


def test_rectified_frames_take_the_projection_matrix(load):
    assert load({"K": K, "D": D, "P": [[*row, 0] for row in OTHER]}, rectified=True) == Camera(500, 500, 310, 250)
    with pytest.raises(InputError, match="no projection_matrix"):
        load({"K": K, "D": D}, rectified=True)


@pytest.mark.parametrize("suffix", ["xml", "json", "yml"])
def test_files_as_opencv_writes_them(tmp_path, suffix):
    storage = cv2.FileStorage(str(tmp_path / f"c.{suffix}"), cv2.FILE_STORAGE_WRITE)
    for name, value in {"cameraMatrix": np.array(K, float), "distCoeffs": np.array([D]), "w": 640, "h": 480}.items():
        storage.write(name, value)
    storage.release()
    assert Camera.load(tmp_path / f"c.{suffix}") == WHOLE


def test_files_as_numpy_writes_them(tmp_path):
    np.save(tmp_path / "a.npy", K)
    np.savetxt(tmp_path / "b.txt", K, header="K")
    np.savetxt(tmp_path / "c.csv", K, delimiter=",")
    np.savez(tmp_path / "d.npz", mtx=K, dist=[D], rvecs=np.array([None]))
    np.savez_compressed(tmp_path / "e.npz", K, D)
    assert [Camera.load(path) for path in sorted(tmp_path.iterdir())] == [PLAIN, PLAIN, PLAIN, BENT, BENT]
    np.savez(tmp_path / "d.npz", mtx=K, dist=np.array([None]))
    with pytest.raises(InputError, match="pickle"):
        Camera.load(tmp_path / "d.npz")


INI = "# oST\n[image]\nwidth\n640\nheight\n480\n[left]\ncamera matrix\n400 0 320\n0 402 240\n0 0 1\ndistortion\n"
INI += " ".join(map(str, D))
VISP = """<root><camera><name>a</name><image_width>640</image_width><image_height>480</image_height>
<model><type>perspectiveProjWithoutDistortion</type><px>390</px><py>390</py><u0>1</u0><v0>2</v0></model>
<model><type>perspectiveProjWithDistortion</type><px>400</px><py>402</py><u0>320</u0><v0>240</v0>
<kud>-0.2</kud><kdu>0.22</kdu></model></camera></root>"""


@pytest.mark.parametrize(
    ("text", "expected"),
    [(INI, WHOLE), (INI.replace("\n", "\r"), WHOLE), (VISP, replace(SIZED, distortion=(-0.2, 0, 0, 0, 0)))],
)
def test_ros_ini_and_visp_xml(tmp_path, text, expected):
    (tmp_path / "c").write_text(text)
    assert Camera.load(tmp_path / "c") == expected


def test_damage_to_any_format_is_an_input_error(tmp_path):
    np.savez_compressed(tmp_path / "c.npz", mtx=K, dist=D)
    np.save(tmp_path / "c.npy", K)
    nested = json.dumps({"a": [{"name": "b", "K": K, "roi": {"x": 1, "w": 4, "h": 4}, "size": [6, 4], "lens": NAMED}]})
    seeds = [*(path.read_bytes() for path in sorted(tmp_path.iterdir())), *map(str.encode, (INI, VISP, nested))]
    rng, refused = np.random.default_rng(0), 0
    for seed in seeds * 100:
        damaged = bytearray(seed)
        damaged[rng.integers(len(seed))] = rng.choice(list(b"\x00\xff09-e[]{}:,<> \n"))
        (tmp_path / "c").write_bytes(damaged)
        try:
            Camera.load(tmp_path / "c")
        except InputError as error:
            refused += str(tmp_path) in str(error)
    assert refused > 200


def test_endless_yaml_is_refused(tmp_path):
    (tmp_path / "c.yaml").write_text(
        "a0: &a0 [1]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 50}]\n" for i in range(9))
    )
    with pytest.raises(InputError, match="values"):
        Camera.load(tmp_path / "c.yaml")


@needs_data
@pytest.mark.parametrize(
    ("file", "name", "fx", "k1", "width", "fisheye"),
    [
        ("dexycb_realsense.yml", None, 616.641, 0, None, False),
        ("foundationpose_cam_K.txt", None, 319.582, 0, None, False),
        ("kalibr_openvins_euroc_mav.yaml", "cam1", 457.587, -0.2837, 752, False),
        ("kalibr_openvins_rs_d455.yaml", None, 416.852, -0.0458, 848, False),
        ("kalibr_openvins_tum_vi.yaml", "cam0", 190.978, 0.0035, 512, True),
        ("kalibr_viper_camchain.yaml", None, 461.487, -0.0017, 752, True),
        ("ros_OldAAAA_ost.yaml", None, 596.951, 0.1589, 640, False),
        ("ros_isaac_camera_info.json", None, 319.582, 0, 640, False),
        ("ros_ost.txt", None, 645.144, 0.0091, 640, False),
        ("ros_wennycooper_ost.yaml", None, 1588.053, -0.1301, 1920, False),
        ("visp_camera.xml", None, 607.178, 0, 640, False),
        ("visp_camera.xml", "infrared_camera", 382.970, 0, 640, False),
        ("../opencv-chessboard/left_intrinsics.yml", None, 535.916, -0.2664, 640, False),
    ],
)
def test_real_files(file, name, fx, k1, width, fisheye):
    camera = Camera.load(DATA / "user-files/calibration" / file, name)
    assert (camera.fx, (*camera.distortion, 0)[0]) == pytest.approx((fx, k1), abs=1e-3)
    assert (camera.width, camera.fisheye) == (width, fisheye)
