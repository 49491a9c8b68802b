"""What pose-run prints, saves and records."""

import json
import re
import shutil
import subprocess
import threading
import time

import cv2
import numpy as np
import pytest

from posert import Frame, SourceError, open_source
from posert.runtime.pipeline import Pipeline
from posert.sources import recording
from posert.sources.recording import Recorder
from posert.viz.live_page import LivePage
from tests.sources.inputs import contents, noise, room_for, shots, write_camera, write_scene, write_video
from tests.stream import Camera
from tests.world import CAMERA, DATA, ROOT, argv, needs_data, write_labelled


def without_source(run):
    return [{key: value for key, value in frame.items() if key not in ("source", "age_ms")} for frame in run.frames]


@pytest.mark.parametrize("options", [[], ["--no-track"], ["--no-depth", "--intrinsics", "bent.json"], ["--fov", 60]])
def test_a_recording_replays_to_the_same_poses_with_no_options(pose_run, tmp_path, options):
    lens = {"cam_K": [560, 0.5, 322, 0, 562, 238, 0, 0, 1], "distortion": [0.01, 0, 0.001, 0, 0]}
    (tmp_path / "bent.json").write_text(json.dumps(lens))
    first = pose_run("--source", write_scene(tmp_path / "scene", (3, 4, 6)), "--record", "take", *options)
    assert all(first.poses) and first.poses[0][0]["used_depth"] == ("--no-depth" not in options)
    assert without_source(pose_run("--source", "take")) == without_source(first)


def test_a_recording_is_a_bop_scene_that_loses_nothing(pose_run, tmp_path):
    pose_run("--source", write_scene(tmp_path / "scene", (3,)), "--record", "take", "--save", "seen.png")
    for new, old in (("rgb/000003.png", "rgb/000003.jpg"), ("depth/000003.png", "depth/000003.png")):
        assert np.array_equal(cv2.imread(f"take/{new}", -1), cv2.imread(f"scene/{old}", -1))
    entry = json.loads((tmp_path / "take/scene_camera.json").read_text())["3"]
    assert entry == {"cam_K": CAMERA.matrix.ravel().tolist(), "depth_scale": pytest.approx(0.1)}


def test_given_boxes_and_their_depth_are_replayed(pose_run, tmp_path):
    labels = write_labelled(tmp_path / "in", shots()[:2], depth=True)
    first = pose_run("--source", "in", "--boxes", labels, "--record", "take")
    assert without_source(pose_run("--source", "take")) == without_source(first)


def test_a_live_run_is_replayed_and_never_recorded_over(pose_run):
    with Camera([shots()[0].image]) as camera:
        arguments = ["--source", camera.url, "--fov", 60, "--frames", 3, "--record", "take"]
        first = pose_run(*arguments)
        assert "--force" in pose_run(*arguments, status=2).err
    assert all(first.poses) and abs(first.frames[0]["time_s"] - time.time()) < 600
    assert without_source(pose_run("--source", "take")) == without_source(first)


def test_a_live_run_is_replayed_with_each_search_ending_on_the_same_frame(pose_run, tmp_path):
    with Camera([shots()[0].image * 0] * 6 + [shots()[0].image] * 14) as camera:
        first = pose_run("--source", camera.url, "--fov", 60, "--frames", 30, "--record", "take")
    assert "background" in (tmp_path / "take/tracking.csv").read_text()
    assert without_source(pose_run("--source", "take")) == without_source(first)


def test_a_dragged_box_is_replayed(pose_run, tmp_path, monkeypatch):
    drags = iter([None, shots()[1].box[None], None])
    monkeypatch.setattr(Pipeline, "detect", lambda *_: [])
    monkeypatch.setattr(LivePage, "dragged_boxes", lambda *_: next(drags))
    first = pose_run("--source", write_scene(tmp_path / "scene", (3, 4, 6)), "--record", "take", "--show", "--port", 0)
    assert [len(poses) for poses in first.poses[:2]] == [0, 1]
    assert without_source(pose_run("--source", "take")) == without_source(first)
    for row, cause in (("4,soon,,,,", "timing is 'soon'"), ("4,inline,9,9,1,1", "inverted"), ("4,inline,1", "ymin")):
        (tmp_path / "take/tracking.csv").write_text(f"frame,timing,xmin,ymin,xmax,ymax\n{row}\n")
        assert re.search(f"tracking.csv, row 2: .*{cause}", pose_run("--source", "take", status=2).err)


@needs_data
def test_real_rgbd_frames_are_replayed(pose_run):
    first = pose_run("--source", DATA / "ycbv/test/000001", "--track", "--frames", 2, "--record", "take")
    assert without_source(pose_run("--source", "take")) == without_source(first)


@pytest.fixture
def recorder(tmp_path):
    (tmp_path / "in").mkdir()
    cv2.imwrite(str(tmp_path / "in/a.png"), noise())
    source = open_source(tmp_path / "in")
    source.is_live = True
    return Recorder(tmp_path / "take", source, [], track=True, boxes=False, force=False)


def tiny(index, depth_m=None):
    return Frame(index, "", noise(4, 4, index), index / 7, 0, depth_m, CAMERA)


def test_depth_that_16_bits_cannot_hold_is_recorded_exactly(recorder, tmp_path):
    depth_m = np.random.default_rng(0).uniform(0, 90, (4, 4)).astype(np.float32)
    recorder.add(tiny(0, depth_m))
    recorder.close(is_complete=True)
    assert np.array_equal(next(iter(open_source(tmp_path / "take"))).depth_m, depth_m)


def test_frames_that_are_left_uncompressed_to_keep_up_are_exact(recorder, tmp_path, monkeypatch):
    processor, encode, asked = threading.Event(), recording._encoded, []

    def slow(frame, compress):
        asked.append(compress)
        return processor.wait(20) and encode(frame, compress=compress)

    monkeypatch.setattr(recording, "_encoded", slow)
    for index in range(10):
        recorder.add(tiny(index))
    processor.set()
    recorder.close(is_complete=True)
    assert asked[0] and not asked[-1]
    assert np.array_equal([f.image_bgr for f in open_source(tmp_path / "take")], [tiny(n).image_bgr for n in range(10)])


def test_a_hung_disk_never_stalls_a_live_loop_and_memory_is_bounded(recorder, tmp_path, monkeypatch):
    disk, write = threading.Event(), recorder._write
    monkeypatch.setattr(recorder, "_write", lambda *arguments: disk.wait(20) and write(*arguments))
    monkeypatch.setattr(recording, "_MOST_WAITING_BYTES", 2000)
    for index in range(50):
        recorder.add(tiny(index))
    assert not (tmp_path / "take").exists()
    disk.set()
    recorder.close(is_complete=True)
    assert 0 < recorder.left_out < 40
    assert [frame.index for frame in open_source(tmp_path / "take")] == list(range(50 - recorder.left_out))


def test_a_disk_that_fills_within_an_entry_is_an_error_and_leaves_the_rest_readable(recorder, tmp_path):
    with pytest.raises(SourceError, match="Cannot record") as failure, room_for(1000):
        try:
            for index in range(40):
                recorder.add(tiny(index))
        finally:
            recorder.close(is_complete=True)
    frames = list(open_source(tmp_path / "take"))
    assert len(frames) > 5 and str(failure.value).endswith(f": {len(frames)}.")
    assert all(np.array_equal(frame.image_bgr, tiny(frame.index).image_bgr) for frame in frames)


def test_a_killed_run_leaves_a_readable_recording(tmp_path):
    with subprocess.Popen(argv("run", "--demo", "--record", tmp_path), stdout=subprocess.DEVNULL) as run:
        while len(list(tmp_path.glob("rgb/0*.png"))) < 3 and run.poll() is None:
            time.sleep(0.01)
        run.kill()
    with open_source(tmp_path) as source:
        indices = [frame.index for frame in source]
    assert len(indices) >= 3 and indices == list(range(len(indices))) and not source.skipped


@pytest.fixture
def days(pose_run, tmp_path):
    for seed, day in enumerate(("day1", "day2")):
        (tmp_path / day).mkdir()
        for number in range(2):
            cv2.imwrite(f"{day}/{number}.jpg", noise(160, 120, 2 * seed + number))
    write_video(tmp_path / "holiday.mp4", [noise()] * 2)
    return tmp_path


@pytest.mark.parametrize("output", ["--save day2", "--save holiday.mp4", "--save day2/0.jpg", "--record day2"])
def test_other_files_are_replaced_only_with_force(pose_run, days, output):
    before, arguments = contents(days), ["--source", "day1", "--frames", 1, *output.split()]
    refused = pose_run(*arguments, status=2)
    assert "--force" in refused.err and not refused.out and contents(days) == before
    pose_run(*arguments, "--force")
    assert contents(days) != before and contents(days)[days / "day2/1.jpg"] == before[days / "day2/1.jpg"]


@pytest.mark.parametrize(
    "output", [f"--save out{end}" for end in ("", ".mp4", ".mkv", ".avi", ".tif")] + ["--record r"]
)
def test_only_the_same_job_replaces_an_output(pose_run, days, output):
    for _ in range(2):
        pose_run("--source", "day1", "--frames", 1, *output.split())
    assert [frame.image_bgr.shape for frame in open_source(output.split()[1])] == [(120, 160, 3)]
    before = contents(days)
    assert "--force" in pose_run("--source", "day2", "--frames", 1, *output.split(), status=2).err
    assert contents(days) == before


@pytest.mark.parametrize("output", ["--save in/depth/0.png", "--save in/depth", "--record in/depth", "--save link.png"])
def test_an_input_is_never_replaced(pose_run, tmp_path, output):
    labels = write_labelled(tmp_path / "in", shots()[:1], depth=True)
    (tmp_path / "link.png").symlink_to("in/depth/0.png")
    before = contents(tmp_path)
    assert "input" in pose_run("--source", "in/0.jpg", "--boxes", labels, "--force", *output.split(), status=2).err
    assert contents(tmp_path) == before


@pytest.mark.parametrize("output", [f"--save out.{end}" for end in ("mp4", "mov", "mkv", "avi")] + ["--record r"])
def test_a_full_disk_is_an_error_and_the_old_output_survives(pose_run, days, output):
    pose_run("--source", "day1", *output.split())
    before = contents(days)
    with room_for(12_000):
        assert "File too large" in pose_run("--source", "day2", "--force", *output.split(), status=2).err
    assert {path: data for path, data in contents(days).items() if "unfinished" not in str(path)} == before


def test_a_forced_recording_keeps_no_frame_of_the_old_one(pose_run, days):
    pose_run("--source", "day1", "--record", "take")
    pose_run("--source", "day2/1.jpg", "--record", "take", "--force")
    (frame,) = open_source("take")
    assert np.array_equal(frame.image_bgr, cv2.imread("day2/1.jpg"))


def test_a_saved_video_does_not_stretch_a_frame_of_another_shape(pose_run, days):
    cv2.imwrite("day1/1.jpg", np.full((60, 160, 3), 200, np.uint8))
    pose_run("--source", "day1", "--save", "out.mp4")
    image = list(open_source("out.mp4"))[1].image_bgr
    assert image[:30].mean() > 180 and image[64:].mean() < 10


def test_tracked_and_lost_entries_say_when_they_were_measured(pose_run, tmp_path):
    scene = write_scene(tmp_path / "scene")
    shutil.rmtree(scene / "depth")
    for number in (6, 7):
        cv2.imwrite(str(scene / f"rgb/{number:06d}.jpg"), np.zeros((480, 640, 3), np.uint8))
    _, seen, _, gone = pose_run("--source", scene).frames
    assert [pose["time_s"] for pose in seen["poses"]] == [seen["time_s"]]
    assert gone["poses"] == []
    assert gone["lost"] == [{"id": seen["poses"][0]["id"], "label": "paper_box", "time_s": seen["time_s"]}]


def test_the_manuals_line_of_json_has_every_key(pose_run, tmp_path):
    (line,) = re.findall(r"```json\n(.*)\n```", (ROOT / "docs/running.md").read_text())
    (real,) = pose_run("--source", write_scene(tmp_path / "scene", (3,)), "--no-track").frames
    assert (list(json.loads(line)), list(json.loads(line)["poses"][0])) == (list(real), list(real["poses"][0]))


def test_poses_are_added_in_the_base_frame_and_kept_to_the_workspace(pose_run, tmp_path):
    cv2.imwrite("a.png", shots()[0].image)
    looking_down = np.array([[1, 0, 0, 1], [0, -1, 0, 2], [0, 0, -1, 0.8], [0, 0, 0, 1]])
    (tmp_path / "cell.json").write_text(json.dumps({"base_from_camera": looking_down.tolist()}))
    arguments = ["--source", "a.png", "--extrinsics", "cell.json"]
    assert "--intrinsics" in pose_run(*arguments, status=2).err
    arguments += ["--intrinsics", write_camera(tmp_path / "k.json"), "--track"]
    ((pose,),) = pose_run(*arguments, "--workspace", "1,2,0.2,1.2,2.2,0.4").poses
    assert np.allclose(pose["base"]["translation_m"], [1.08, 2.05, 0.3], atol=0.025)
    assert np.allclose(pose["base"]["matrix"], looking_down @ pose["matrix"])
    signs = np.array([1, -1, -1] * 2)
    assert np.allclose(pose["base"]["covariance"], np.outer(signs, signs) * pose["covariance"], atol=1e-12)
    assert pose_run(*arguments, "--workspace", "-1,-1,0,1,1,1").poses == [[]]
