"""Engines that are wrong in their answers are caught, and those that only break ties another way are not."""

import re
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from posert import BackendError, PoseEstimator
from posert.backends.cpu import CpuRunner
from posert.graphs.variants import for_cpu
from posert.model.file import load_model
from posert.model.model import BUILT_IN, REFINER
from posert.render.mesh_files import load_object
from posert.render.surfels import shape_of
from posert.runtime.checks.comparisons import comparing_detections, comparison_for
from posert.runtime.checks.examples import example_inputs
from posert.runtime.detect.external_detector import OutsideDetector
from tests.world import BOX, DATA, ROOT, needs_data

CATEGORIES, PHOTOGRAPHED = ROOT / "models" / "pascal3d.pose", ROOT / "models" / "linemod-crops.pose"
FORMAT_1 = ROOT / "tests" / "data" / "format1.pose"
loaded = cache(load_model)


@cache
def answers(path, network, precision):
    """The CPU's reference, and the same network in other arithmetic, as a sound GPU's would be."""
    model = loaded(path)
    inputs = example_inputs(model, network, model.objects or loaded(BUILT_IN).objects)
    graph = model.graphs[network, "int8" if precision == "int8" else "fp32"]
    return CpuRunner(for_cpu(graph, precision))(*inputs), CpuRunner(graph, literal=True)(*inputs)


@pytest.mark.parametrize("path", [BUILT_IN, REFINER, CATEGORIES, PHOTOGRAPHED, FORMAT_1], ids=lambda path: path.stem)
def test_other_arithmetic_passes(path):
    model = loaded(path)
    for network in model.networks:
        for precision in model.precisions(network)[1:]:
            assert comparison_for(model, network)(*answers(path, network, precision), precision)


def test_a_model_finds_the_objects_that_it_draws():
    model = loaded(BUILT_IN)
    box = replace(model.objects[model.labels.index("paper_box")], shape=shape_of(load_object(BOX)))
    for network, agreement in (("pose", r"\(100% of them sure"), ("detector", r"\(6 sure")):
        outputs = CpuRunner(model.graphs[network, "fp32"])(*example_inputs(model, network, [box]))
        assert re.search(agreement, comparison_for(model, network)(outputs, outputs, "fp32"))


@pytest.mark.parametrize(
    ("path", "network", "output", "change"),
    [
        (BUILT_IN, "detector", "boxes", np.zeros_like),
        (BUILT_IN, "detector", "boxes", lambda boxes: boxes + 20),
        (BUILT_IN, "detector", "classes", lambda classes: (classes + 1) % 3),
        (BUILT_IN, "detector", "scores", np.zeros_like),
        (BUILT_IN, "pose", "rotation", lambda outer: outer[..., ::-1, ::-1]),
        (BUILT_IN, "pose", "descriptor", lambda rows: rows[::-1]),
        (BUILT_IN, "pose", "box", np.zeros_like),
        (FORMAT_1, "detector", "boxes", np.zeros_like),
        (PHOTOGRAPHED, "pose", "descriptor", np.negative),
        (CATEGORIES, "pose", "angles", lambda angles: angles + [180, 0, 0]),
        (CATEGORIES, "pose", "angles", lambda angles: angles + [0, 0, 30]),
        (CATEGORIES, "pose", "certainty", np.ones_like),
        (REFINER, "refiner", "offsets", np.negative),
    ],
)
def test_a_wrong_output_is_caught_even_with_int8s_leeway(path, network, output, change):
    _, expected = answers(path, network, "fp16")
    with pytest.raises(BackendError, match="differ"):
        comparison_for(loaded(path), network)(expected | {output: change(expected[output])}, expected, "int8")


def test_an_engine_that_zeroes_its_boxes_is_never_used(gpu, shot, caplog):
    gpu.faults.add(lambda outputs: outputs | {"boxes": outputs["boxes"] * 0} if "boxes" in outputs else outputs)
    with PoseEstimator() as estimator:
        assert estimator.estimate(shot.image)[0].label == "paper_box"
    assert "detector network failed on tensorrt fp32" in caplog.text


def test_an_end_to_end_detector_may_order_and_cut_its_near_ties_either_way():
    rng, compare = np.random.default_rng(0), comparing_detections(lambda o: (o["r"][0, :, :4], *o["r"][0, :, 4:].T))
    corners = rng.uniform(0, 500, (400, 2))
    rows = np.column_stack([corners, corners + 60, rng.integers(0, 80, 400), rng.uniform(0.01, 0.0102, 400)])
    noisy = rows * np.column_stack([rng.normal(1, 1e-3, (400, 4)), np.ones(400), rng.normal(1, 2e-3, 400)])
    found, expected = ({"r": each[None, np.argsort(-each[:, 5])[:300]]} for each in (noisy, rows))
    assert (found["r"][0, :, 4] != expected["r"][0, :, 4]).mean() > 0.9
    assert compare(found, expected, "fp32")
    with pytest.raises(BackendError, match="differ"):
        compare({"r": found["r"] * [0, 0, 0, 0, 1, 1]}, expected, "fp32")


@needs_data
def test_a_real_yolo_is_compared_by_its_detections():
    started = []

    def start(graph, examples, *_):
        started.extend(CpuRunner(graph, literal=literal)(*examples) for literal in (False, True))
        return CpuRunner(graph)

    detector = OutsideDetector(DATA / "user-files" / "yolo" / "yolov8n_int8.onnx", ["car"], start)
    compare, (found, expected) = comparing_detections(detector.decode), started
    assert compare(found, expected, "fp32")
    for rows in (slice(4), slice(4, None)):
        broken = {name: array.copy() for name, array in found.items()}
        broken["output0"][0, rows] = 0
        with pytest.raises(BackendError, match="differ"):
            compare(broken, expected, "fp32")
