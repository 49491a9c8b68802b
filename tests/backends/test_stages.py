"""Whole frames on the stand-in GPU, whose engines run on ONNX Runtime's CPU provider."""

import ctypes
import time
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from posert import InputError, PoseEstimator, Tracker
from posert.geometry.rotations import angle_deg
from tests.backends.conftest import stand_in_gpu
from tests.world import CAMERA, ROOT, start_near

PRODUCERS_STREAM = 7


@pytest.fixture(scope="module")
def device(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        yield stand_in_gpu(patch, tmp_path_factory.mktemp("stages"))


@pytest.fixture(scope="module")
def staged(device):
    with PoseEstimator(precision="fp32") as opened:
        assert (opened.gpu_stages, opened.search) == (("pose", "detector", "refiner"), "graph")
        yield opened
    assert (device.driver.memory, device.driver.retained) == ({}, 0)


@pytest.fixture(scope="module")
def host():
    with PoseEstimator(None, "cpu", "fp32") as opened:
        yield opened


@pytest.fixture
def on_gpu(device):
    """Puts an array on the device, where another stream has yet to write it, and returns a view of it."""
    driver, addresses = device.driver, []

    def offer(array, view=lambda array: array, protocol="interface"):
        addresses.append(driver._MemAlloc(array.nbytes))
        stored = np.ndarray(array.shape, array.dtype, driver.memory[addresses[-1]])
        driver.producers[PRODUCERS_STREAM].append(lambda: np.copyto(stored, array))
        if protocol == "dlpack":

            def export(stream):
                driver.producers[stream] += driver.producers.pop(PRODUCERS_STREAM, [])
                return view(stored).__dlpack__()

            return SimpleNamespace(__dlpack__=export, __dlpack_device__=lambda: (2, 0))
        facts = view(stored).__array_interface__ | {"stream": PRODUCERS_STREAM}
        return SimpleNamespace(__cuda_array_interface__=facts)

    yield offer
    driver.producers.clear()
    for address in addresses:
        driver._MemFree(address)


def assert_close(poses, expected, most_deg=0.5):
    assert [pose.label for pose in poses] == [pose.label for pose in expected] != []
    for pose, other in zip(poses, expected, strict=True):
        assert angle_deg(pose.quaternion_xyzw, other.quaternion_xyzw) < most_deg
        assert np.linalg.norm(pose.translation_m - other.translation_m) < 0.004 * most_deg
        assert abs(pose.score - other.score) < 0.05


def test_a_frame_goes_up_once_and_each_stage_is_one_replay_and_one_wait(device, staged, host, shot):
    driver = device.driver
    for counts in (driver.calls, driver.moved, driver.streams_used):
        counts.clear()
    uncaptured, poses = driver.uncaptured, staged.estimate(shot.image, camera=CAMERA, depth_m=shot.depth_m)
    assert_close(poses, host.estimate(shot.image, camera=CAMERA, depth_m=shot.depth_m))
    replays = driver.calls["cuGraphLaunch"]
    assert replays == driver.calls["cuStreamSynchronize"] >= 3
    assert (driver.uncaptured - uncaptured, driver.calls["cuMemAlloc"], len(driver.streams_used)) == (1, 0, 1)
    assert 0 < driver.moved.pop(("pinned", "device")) - shot.image.nbytes < 2_000 * replays
    assert driver.moved.pop(("device", "pinned")) < 10_000 * replays
    assert not driver.moved


def test_an_array_that_is_filled_again_is_uploaded_again(staged, shot):
    frame = shot.image.copy()
    assert staged.estimate(frame, [shot.box])[0].score > 0.5
    frame[:] = 90
    assert staged.estimate(frame, [shot.box])[0].score == 0


def test_a_4k_frame_and_many_boxes_need_no_new_engine(device, staged, host, shot):
    frame, builds = np.zeros((2160, 3840, 3), np.uint8), len(device.builds)
    frame[-480:, -640:], boxes = shot.image, [shot.box + [3200, 1680] * 2] * 17
    for pose in staged.estimate(frame, boxes):
        assert angle_deg(pose.quaternion_xyzw, host.estimate(frame, boxes[:1])[0].quaternion_xyzw) < 1
    assert len(device.builds) == builds


LAYOUTS = {
    "packed": (lambda frame: frame, lambda stored: stored),
    "bgra": (lambda frame: cv2.cvtColor(frame, cv2.COLOR_BGR2BGRA), lambda stored: stored),
    "pitched": (lambda frame: np.pad(frame, ((1, 1), (3, 4), (0, 0))), lambda stored: stored[1:-1, 3:-4]),
    "planar": (lambda frame: frame.transpose(2, 0, 1), lambda stored: stored.transpose(1, 2, 0)),
    "rgb, bottom up": (lambda frame: frame[::-1, :, ::-1], lambda stored: stored[::-1, :, ::-1]),
}


@pytest.mark.parametrize("protocol", ["interface", "dlpack"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_frame_on_the_gpu_is_read_there_once_it_is_written(device, staged, host, on_gpu, shot, layout, protocol):
    (store, view), starts = LAYOUTS[layout], [start_near(shot, np.random.default_rng(0), 1, 0.002)]
    for estimator in (staged, host):
        expected = estimator.refine(shot.image, starts, CAMERA)
        device.driver.moved.clear()
        assert_close(estimator.refine(on_gpu(store(shot.image), view, protocol), starts, CAMERA), expected, 1e-4)
        assert (("device", "pageable") in device.driver.moved) == (estimator is host)


def test_a_grey_frame_on_the_gpu_gives_the_poses_of_its_twin_on_the_host(staged, on_gpu, shot):
    grey = cv2.cvtColor(shot.image, cv2.COLOR_BGR2GRAY)
    found, expected = (staged.estimate(frame, [shot.box], ["paper_box"], CAMERA) for frame in (on_gpu(grey), grey))
    assert_close(found, expected, 1e-4)


def test_a_live_tracker_keeps_its_frames_on_the_gpu(device, staged, on_gpu, shot):
    tracker, moved = Tracker(staged, detect_every=1), device.driver.moved
    tracker.update(shot.image, CAMERA, time.time())
    moved.clear()
    for timing in ("background", "collect"):
        frame = on_gpu(shot.image, protocol="dlpack")
        (track,) = tracker.update(frame, CAMERA, time.time(), timing=timing)
        assert angle_deg(track.pose.quaternion_xyzw, shot.quaternion) < 3
    assert moved["device", "pageable"] + moved["pinned", "device"] < shot.image.nbytes / 10


def test_bad_frames_on_the_gpu_are_named(staged, on_gpu, shot):
    second_gpu, masked = on_gpu(shot.image, protocol="dlpack"), on_gpu(shot.image)
    second_gpu.__dlpack_device__, masked.__cuda_array_interface__["mask"] = (lambda: (2, 1)), masked
    for frame, cause in (
        (on_gpu(shot.image / 255), "is float64; it must be uint8"),
        (on_gpu(shot.image.astype("f4"), protocol="dlpack"), "is float32; it must be uint8"),
        (on_gpu(shot.image.transpose(2, 0, 1)), "channels first"),
        (on_gpu(shot.image[None], protocol="dlpack"), r"shape \(1, 480, 640, 3\)"),
        (on_gpu(np.zeros((2, 40_000), np.uint8)), "32,766 pixels a side"),
        (second_gpu, "CUDA_VISIBLE_DEVICES"),
        (masked, "masked"),
        (SimpleNamespace(__cuda_array_interface__={}), "cannot be read"),
    ):
        with pytest.raises(InputError, match=cause):
            staged.estimate(frame)


def test_without_a_driver_only_arrays_on_the_host_can_be_read(device, host, on_gpu, shot, monkeypatch):
    monkeypatch.setitem(vars(device.driver), "cuInit", lambda _: ctypes.CDLL("no-such-driver"))
    with pytest.raises(InputError, match="on a GPU that posert cannot read"):
        host.estimate(on_gpu(shot.image))
    foreign = SimpleNamespace(__dlpack__=shot.image.__dlpack__, __dlpack_device__=shot.image.__dlpack_device__)
    assert_close(host.estimate(foreign, camera=CAMERA), host.estimate(shot.image, camera=CAMERA), 1e-4)


def test_a_category_model_is_staged_with_its_mirrored_crops(monkeypatch, tmp_path, shot):
    path, boxes = ROOT / "models" / "pascal3d.pose", [[330, 120, 480, 260]]
    expected = PoseEstimator(path, "cpu", "fp32").estimate(shot.image, boxes, ["sofa"])[0]
    stand_in_gpu(monkeypatch, tmp_path)
    with PoseEstimator(path, precision="fp32") as ours:
        (pose,) = ours.estimate(shot.image, boxes, ["sofa"])
        assert (ours.gpu_stages, pose.label) == (("pose",), "sofa")
    assert angle_deg(pose.quaternion_xyzw, expected.quaternion_xyzw) < 2


def test_stages_that_fail_leave_their_work_to_the_host(monkeypatch, tmp_path, caplog, host, shot):
    """One engine is wrong, and one stage is right in each part but wrong as a whole."""
    gpu = stand_in_gpu(monkeypatch, tmp_path)
    gpu.faults.add(lambda made: made | {"normal": made["normal"] * 2} if "normal" in made else made)
    monkeypatch.setattr("posert.runtime.device.stages.from_pixels", lambda _: np.eye(3))
    with PoseEstimator(precision="fp32") as ours:
        assert (ours.backend, ours.gpu_stages, ours.search) == ("tensorrt", ("detector",), "faiss-cpu")
        assert_close(ours.estimate(shot.image, camera=CAMERA), host.estimate(shot.image, camera=CAMERA), 0.1)
    assert "pose stage cannot run on the GPU: its pictures differ" in caplog.text
    assert "'normal' differs from the CPU's" in caplog.text
    assert (gpu.driver.memory, gpu.driver.retained) == ({}, 0)
