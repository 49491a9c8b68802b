"""Each step that is written twice, as a graph and for the host, gives the same pictures and numbers both ways."""

from functools import cache

import cv2
import numpy as np
import pytest

from posert import Camera
from posert.backends.cpu import CpuRunner
from posert.data.datasets import read_dataset
from posert.geometry import rotations
from posert.geometry.crop import crop, face_boxes
from posert.graphs.tracer import Graph
from posert.graphs.variants import for_onnx_cuda, for_tensorrt
from posert.model.file import load_model
from posert.model.model import BUILT_IN, REFINER
from posert.render.shape import Shape
from posert.runtime.detect.letterbox import letterbox
from posert.runtime.device import stages
from posert.runtime.device.checks import frame_words
from posert.runtime.device.comparing import equations_graph, pair_graph
from posert.runtime.device.drawing import draw
from posert.runtime.device.sampling import crop_graph
from posert.runtime.estimate import Estimate
from posert.runtime.observation import Observation
from posert.runtime.refine.compare import compare
from tests.backends.tensorrt_rules import broken_rules
from tests.backends.test_graphs import build_offline
from tests.world import CAMERA, DATA, ROOT, background, needs_data, scene_of

LMO = ROOT / "models" / "lmo.pose"
LENSES = {
    "none": None,
    "pinhole": CAMERA,
    "skewed": Camera(560, 562, 322, 238, skew=30),
    "radial": Camera(400, 402, 322, 238, (-0.3, 0.1, 0.004, -0.003, -0.01)),
    "tilted": Camera(500, 502, 322, 238, np.array([20, -10, 1, 2, 5, 30, 10, 2, 3, -2, 2, 3, 10, -8]) / 100),
    "fisheye": Camera(260, 261, 322, 238, (0.05, -0.02, 0.01, -0.003), fisheye=True),
}
loaded = cache(load_model)


def shapes_of(path):
    return [obj.shape for obj in loaded(path).objects]


@cache
def started(build, *arguments):
    runner = CpuRunner(build(*arguments), 1)
    return lambda inputs: runner(*(inputs[name] for name in runner.inputs))


def pairs_of(path):
    return pair_graph(shapes_of(path))


def both_crops(frame, boxes, camera):
    views = face_boxes(np.array(boxes, float), camera)
    inputs = stages.crop_inputs(frame, views.camera, views.rays, 64, None) | frame_words(frame)
    return started(crop_graph, 64, 64)(inputs), crop(frame, views, 64), views


def apart(one, other):
    return np.abs(one.astype(float) - other)


@pytest.mark.parametrize(
    "graph", [(crop_graph, 64, 48), (pairs_of, BUILT_IN), (equations_graph,)], ids=lambda case: case[0].__name__
)
def test_tensorrt_builds_it_and_no_input_makes_it_read_out_of_bounds(graph):
    data = graph[0](*graph[1:])
    assert for_tensorrt(data, "fp32") == for_onnx_cuda(data, "fp32") == data
    assert broken_rules(data) == []
    assert build_offline(data)
    for value in (0, np.nan, -1e30):  # a batch is padded with whatever its buffers hold
        inputs = {}
        for each in CpuRunner(data)._session.get_inputs():
            shape = [side if isinstance(side, int) else 1 for side in each.shape]
            inputs[each.name] = np.full(shape, value, "f4") if "float" in each.type else np.zeros(shape, "i4")
        assert started(*graph)(inputs)  # on the CPU, an index out of bounds raises


@pytest.mark.parametrize("lens", LENSES)
def test_crops_match_through_every_lens(lens):
    noise = np.random.default_rng(0).integers(0, 256, (480, 640, 3), np.uint8)
    frame = cv2.GaussianBlur(noise, (0, 0), 1)  # a tenth of a pixel's error is worth a level
    boxes = [[300, 200, 330, 220], [90, 80, 110, 95], [510, 350, 620, 440], [-20, 200, 30, 240]]
    found, expected, _ = both_crops(frame, boxes, LENSES[lens])
    assert apart(found["images"], expected).mean((1, 2, 3)).max() < 1
    np.testing.assert_array_equal(found["spread"], np.ptp(found["images"][:, ::5, ::5], (1, 2, 3)))


def test_a_large_crop_is_as_near_the_true_average_as_the_hosts():
    frame = cv2.resize(scene_of((30, 30, 10), (0, 0, 0.3)).image, None, fx=6, fy=6)
    found, expected, views = both_crops(frame, [[1500, 1000, 1750, 1250], [1000, 600, 2900, 2200]], None)
    for ours, hosts, fine in zip(found["images"], expected, crop(frame, views, 1024), strict=True):
        average = cv2.resize(fine, (64, 64), interpolation=cv2.INTER_AREA)
        assert apart(ours, average).mean() < 1.2 * apart(hosts, average).mean() + 0.2


@pytest.mark.parametrize(("width", "height", "most"), [(320, 240, 0.3), (1280, 720, 2), (333, 501, 2), (50, 30, 2)])
@pytest.mark.parametrize("turned", [False, True])
def test_the_letterbox_matches_at_any_size(width, height, most, turned):
    frame = cv2.resize(background(), (width, height), interpolation=cv2.INTER_AREA)
    inputs = stages.letterbox_inputs(frame, (160, 120), turned) | frame_words(frame)
    found = started(crop_graph, 160, 120)(inputs)["images"]
    assert apart(np.rot90(found[0], 2 * turned), letterbox(frame, (160, 120))[0]).mean() < most


def assert_same_step(path, observation, starts):
    """Both versions get the same answers from the network, so that only their own differences show."""
    network, seen = started(lambda: loaded(REFINER).graphs["refiner", "fp32"]), {}

    def stage(frame, inputs):
        seen.update(started(pairs_of, path)(inputs | frame_words(frame)))
        seen.update(network(seen))
        return seen | started(equations_graph)(seen)

    def same_network(images):
        levels = apart(images, seen["images"]).mean((1, 2))
        assert np.median(levels[:, :3]) < 1
        assert np.median(levels[:, 3]) < 4
        assert levels[:, 4:].max() < 0.2
        return seen

    found = stages.RefinerStage(stage, shapes_of(path))(observation, starts)
    expected = compare(same_network, observation, starts)
    deviations = np.sqrt(np.diagonal(expected.covariance, 0, 1, 2))
    assert (np.abs(found.change - expected.change) / deviations).max() < 0.2
    np.testing.assert_allclose(np.sqrt(np.diagonal(found.covariance, 0, 1, 2)), deviations, 0.03)
    assert (found.surfels != expected.surfels).mean() < 0.002
    for name, most in (("rays", 1e-5), ("covered", 1e-3), ("shown", 3e-3), ("contrast", 5e-3), ("correlation", 0.01)):
        assert apart(getattr(found, name), getattr(expected, name)).mean() < most, name
    np.testing.assert_allclose(found.misfit, expected.misfit, 0.05)


@pytest.mark.parametrize("lens", ["pinhole", "radial"])
def test_a_refiners_step_matches(lens):
    model, shot, rng = loaded(BUILT_IN), scene_of((30, 30, 10), (0.08, -0.05, 0.6)), np.random.default_rng(0)
    box = model.objects[model.labels.index("paper_box")]
    starts = [Estimate(box, rotations.to_matrix(shot.quaternion), shot.translation_m + 0.01, shot.box)]
    starts += [Estimate(box, np.eye(3), np.array([0, 0, 0.7]), shot.box)]  # four of its sides are edge on
    for obj, place in zip(model.objects, ([-0.5, 0, 0.9], [0, 0.1, 0.8], [1, 0.5, 3]), strict=True):
        starts.append(
            Estimate(obj, rotations.to_matrix(rotations.normalise(rng.normal(size=4))), np.array(place), shot.box)
        )
    assert_same_step(BUILT_IN, Observation(shot.image, LENSES[lens], shot.depth_m), starts)


@needs_data
def test_a_refiners_step_matches_on_a_real_frame():
    samples = read_dataset(DATA / "lmo")
    samples, starts = [each for each in samples if each.image == samples[0].image], []
    for sample, obj in zip(samples, loaded(LMO).objects, strict=False):  # any shape will do at any true pose
        starts.append(Estimate(obj, rotations.to_matrix(sample.quaternion_xyzw), sample.translation_m, np.zeros(4)))
    frame = cv2.imread(str(samples[0].image))
    assert_same_step(LMO, Observation(frame, samples[0].camera, np.zeros((480, 640))), starts)


def test_a_small_shape_never_shows_the_surfels_that_pad_it():
    large = shapes_of(BUILT_IN)[0]
    small = Shape(large.hull_m, large.points_m[::50], large.normals[::50], 10.0)  # all of it falls in a few pixels
    graph = Graph("drawing")
    run = CpuRunner(graph.serialise(surfels=draw(graph, [small, large], 80).surfels), 1)
    surfels = run(np.int32([0]), np.eye(3, dtype="f4")[None], np.float32([[0.6, 1.2]]))["surfels"]
    assert 0 <= surfels.max() < len(small.normals)
