"""Images and scenes, with their depth, intrinsics and times."""

import json

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from posert import InputError, open_source
from posert.data.images import read_image
from posert.runtime.inputs import checked_depth
from tests.sources.inputs import noise, shots, write_camera, write_depth, write_scene
from tests.world import CAMERA


def off_mm(pose, translation_m):
    return np.linalg.norm(np.subtract(pose["translation_m"], translation_m)) * 1000


def test_a_scene_gives_its_depth_intrinsics_and_times(tmp_path):
    with open_source(write_scene(tmp_path)) as source:
        frames = list(source)
    assert source.is_sequence
    assert [(frame.index, frame.time_s, frame.camera) for frame in frames] == [
        (number, 100 + number / 30, CAMERA) for number in (3, 4, 6, 7)
    ]
    assert frames[1].depth_m is None
    assert np.abs(frames[2].depth_m - shots()[2].depth_m).max() < 0.0001
    assert all(frame.depth_m is None for frame in open_source(tmp_path, depth=False))


def test_a_scene_without_times_is_not_tracked_and_its_sensor_can_be_named(tmp_path):
    write_scene(tmp_path, times=False, suffix="_cam1")
    assert not open_source(tmp_path).is_sequence
    write_scene(tmp_path, (8, 9), times=False, suffix="_cam2")
    with pytest.raises(InputError, match=r"cam1, cam2.*--camera-name"):
        open_source(tmp_path)
    assert [frame.index for frame in open_source(tmp_path, camera_name="cam2")] == [8, 9]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("times.csv", "frame,time_s\n3,0\n", "no row for frame 4"),
        ("times.csv", "frame,time_s\n3,0\n3,1\n", "row 3: frame 3 already"),
        ("times.csv", "frame,time_s\n3,soon\n", "row 2: time_s is 'soon'"),
        ("scene_camera.json", '{"3": {}}', "no entry for frame 4"),
        ("scene_camera.json", '{"3": {"depth_scale": 0}}', "depth_scale is 0"),
        ("scene_camera.json", '{"3": {"cam_K": [1, 2]}}', "frame 3"),
        ("scene_camera.json", '{"3": ', "does not follow"),
    ],
)
def test_a_broken_scene_names_the_file_and_the_cause(tmp_path, name, text, cause):
    (write_scene(tmp_path, (3, 4)) / name).write_text(text)
    with pytest.raises(InputError, match=cause) as refusal:
        open_source(tmp_path)
    assert name in str(refusal.value)


def test_times_may_come_from_a_spreadsheet(tmp_path):
    (write_scene(tmp_path, (3, 4)) / "times.csv").write_text(
        "Take 1\r\nTime_s;Frame\r\n0,5;3\r\n0,75;4\r\n", "utf-8-sig"
    )
    assert [frame.time_s for frame in open_source(tmp_path)] == [0.5, 0.75]


def test_a_depth_folder_is_matched_by_number_and_used_in_its_unit(pose_run, tmp_path):
    for name in ("frames", "range"):
        (tmp_path / name).mkdir()
    for number in (1, 2):
        cv2.imwrite(f"frames/colour_{number}.png", shots()[0].image)
    write_depth("range/depth_002.png", cv2.resize(shots()[0].depth_m, (256, 192), interpolation=6), 0.00025)
    first, second = open_source("frames", depth="range", depth_unit_m=0.00025)
    assert first.depth_m is None
    assert np.median(np.abs(second.depth_m - shots()[0].depth_m)[shots()[0].depth_m > 0]) < 0.001
    arguments = ["--source", "frames", "--depth", "range", "--depth-unit", "0.25mm"]
    assert "--intrinsics" in pose_run(*arguments, status=2).err
    without, with_depth = pose_run(*arguments, "--intrinsics", write_camera(tmp_path / "k.json")).poses
    assert without != with_depth
    assert off_mm(with_depth[0], shots()[0].translation_m) < 5
    assert "0.1mm" in pose_run("--source", "frames", "--depth-unit", "1000", status=2).err


def test_depth_that_belongs_to_no_frame_or_has_another_shape_is_refused(tmp_path):
    cv2.imwrite(str(tmp_path / "1.png"), noise())
    (tmp_path / "d").mkdir()
    write_depth(tmp_path / "d/2.png", np.ones((36, 64)))
    with pytest.raises(InputError, match="belongs to a frame"):
        open_source(tmp_path, depth=tmp_path / "d")
    with pytest.raises(InputError, match="64 x 36 and the frame 64 x 48"):
        list(open_source(tmp_path, depth=tmp_path / "d/2.png"))


def test_unknown_depth_becomes_zero_without_changing_the_callers_array():
    given = np.array([[1, np.nan, np.inf], [-np.inf, -1, 0.5]], np.float32)
    assert checked_depth(given, noise(3, 2), CAMERA).tolist() == [[1, 0, 0], [0, 0, 0.5]]
    assert np.isnan(given[0, 1])
    with pytest.raises(InputError, match="--depth-unit"):
        checked_depth(np.full((48, 64), 0.0006), noise(), CAMERA)


@pytest.mark.parametrize("depth", ["depth.png", ""])
def test_a_row_with_no_box_on_a_whole_frame_is_searched_for(pose_run, tmp_path, depth):
    cv2.imwrite("frame.png", shots()[0].image)
    write_depth("depth.png", shots()[0].depth_m, 0.0001)
    (tmp_path / "rows.csv").write_text(f"image,label,depth,fx,fy,cx,cy\nframe.png,paper_box,{depth},560,562,322,238\n")
    ((pose,),) = pose_run("--source", "frame.png", "--boxes", "rows.csv", "--depth-unit", "0.1mm").poses
    assert off_mm(pose, shots()[0].translation_m) < (5 if depth else 25)


@pytest.mark.parametrize(
    ("suffix", "white"), [("png", 1023), ("png", 4095), ("pgm", 16383), ("tif", 65535), ("tif", 1)]
)
def test_frames_of_more_than_8_bits_keep_their_brightness(tmp_path, suffix, white):
    grey = noise()[..., 0] // 4 * 3
    stored = grey / 255 * white
    cv2.imwrite(str(tmp_path / f"a.{suffix}"), stored.astype(np.float32 if white == 1 else np.uint16))
    assert np.abs(read_image(tmp_path / f"a.{suffix}") - grey[..., None].astype(int)).max() <= 1


def test_a_jpeg_is_refused_if_cut_short_but_not_for_a_missing_end_marker(tmp_path):
    whole = cv2.imencode(".jpg", noise())[1].tobytes()
    (tmp_path / "a.jpg").write_bytes(whole[:-2])
    assert read_image(tmp_path / "a.jpg").shape == (48, 64, 3)
    (tmp_path / "a.jpg").write_bytes(whole[: len(whole) // 2])
    with pytest.raises(InputError, match="cut short"):
        read_image(tmp_path / "a.jpg")


def save_turned(path, image_bgr, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    Image.fromarray(image_bgr[..., ::-1]).save(path, exif=exif, **({"lossless": True} if "webp" in str(path) else {}))


@pytest.mark.parametrize("suffix", ["png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photograph_and_its_depth_are_turned_as_pillow_turns_them(tmp_path, orientation, suffix):
    save_turned(tmp_path / f"a.{suffix}", noise(), orientation)
    cv2.imwrite(str(tmp_path / "d.png"), noise()[..., 0].astype(np.uint16))
    (frame,) = open_source(tmp_path / f"a.{suffix}", depth=tmp_path / "d.png", depth_unit_m=1)
    assert np.array_equal(frame.image_bgr[..., ::-1], ImageOps.exif_transpose(Image.open(tmp_path / f"a.{suffix}")))
    assert np.array_equal(frame.depth_m, frame.image_bgr[..., 0])


def test_a_portrait_photograph_turns_the_intrinsics_with_it(pose_run, tmp_path):
    save_turned("a.jpg", shots()[0].image, 6)
    ((pose,),) = pose_run("--source", "a.jpg", "--intrinsics", write_camera(tmp_path / "k.json")).poses
    x, y, z = shots()[0].translation_m
    assert off_mm(pose, [-y, x, z]) < 25


def test_a_named_camera_is_read_as_rectified(pose_run, tmp_path):
    cv2.imwrite("a.png", shots()[0].image)
    raw = {"K": [700, 0, 320, 0, 700, 240, 0, 0, 1], "D": [-0.3, 0.1, 0, 0, 0]}
    projection = np.hstack([CAMERA.matrix, np.zeros((3, 1))]).ravel().tolist()
    (tmp_path / "k.json").write_text(
        json.dumps({"left": raw | {"P": projection}, "right": raw | {"P": [500, *projection[1:]]}})
    )
    arguments = ["--source", "a.png", "--intrinsics", "k.json", "--rectified"]
    assert "--camera-name" in pose_run(*arguments, status=2).err
    assert off_mm(pose_run(*arguments, "--camera-name", "left").poses[0][0], shots()[0].translation_m) < 25
