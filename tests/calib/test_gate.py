import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
from msgspec import structs

from posert import BackendError, PoseEstimator
from posert.backends.cpu import CpuRunner
from posert.calib import quantise
from posert.calib.gate import gate
from posert.calib.rounding import round_layers
from posert.calib.samples import Samples, gather
from posert.geometry.rotations import normalise
from posert.graphs.editor import Editor
from posert.graphs.variants import for_tensorrt
from posert.model.file import load_model
from posert.model.model import BUILT_IN
from tests.world import ROOT, blocking, command, random_shots, write_labelled

CLIP = BUILT_IN.with_name("demo.mp4")


@pytest.fixture(scope="module")
def labels(tmp_path_factory):
    return write_labelled(tmp_path_factory.mktemp("labelled"), random_shots(60))


@pytest.fixture(scope="module")
def samples(estimator, labels):
    return gather(estimator.model, labels)


def report(model, precision):
    return next(each for each in model.settings.verdicts if (each.network, each.precision) == ("pose", precision))


def without_detector(model):
    graphs = {key: graph for key, graph in model.graphs.items() if key[0] == "pose"}
    return replace(model, graphs=graphs, settings=structs.replace(model.settings, detector_wh=None))


def rescaled(model, layer, factors):
    """Scale a layer's channels, and undo that in the next, so that FP32 answers stay the same."""
    editor, factors = Editor(model.graphs["pose", "fp32"]), factors.astype(np.float32)
    for name, scale in (
        (f"network.trunk.{layer}.conv.weight", factors[:, None, None, None]),
        (f"network.trunk.{layer}.conv.bias", factors),
        (f"network.trunk.{layer + 1}.conv.weight", 1 / factors[:, None, None]),
    ):
        editor.constant(name, editor.array(name) * scale)
    return without_detector(replace(model, graphs=model.graphs | {("pose", "fp32"): editor.serialise(editor.nodes)}))


@pytest.mark.parametrize("kind", ["csv", "folder", "video"])
def test_recalibration_needs_no_torch_and_leaves_its_input_alone(tmp_path, labels, kind):
    model = shutil.copy(BUILT_IN, tmp_path / "a.pose")
    data = {"csv": labels, "folder": labels.parent, "video": CLIP}[kind]
    table = command("export", model, "--precision", "int8", "--calib", data, prelude=blocking("torch")).stdout
    assert ("true error" in table) == (kind == "csv")
    assert model.read_bytes() == BUILT_IN.read_bytes()
    result = load_model(tmp_path / "a.int8.pose")
    assert result.graphs["pose", "fp32"] == load_model(model).graphs["pose", "fp32"]
    assert result.graphs["pose", "int8"] != load_model(model).graphs["pose", "int8"]


def test_pictures_of_nothing_are_caught_and_nothing_is_written(tmp_path, labels):
    shutil.copytree(labels.parent, dark := tmp_path / "dark")
    for path in dark.glob("*.jpg"):
        cv2.imwrite(str(path), cv2.imread(str(path)) // 128)
    arguments = BUILT_IN, "--precision", "int8", "--calib", dark / "labels.csv", "-o", tmp_path / "a.pose"
    assert "failed the int8 gate" in command("export", *arguments, status=2).stderr
    assert not (tmp_path / "a.pose").exists()


def test_ranges_from_dim_pictures_are_caught_even_where_those_pictures_pass(estimator, samples, monkeypatch):
    monkeypatch.setattr("posert.calib.int8_search._MOST_IN_FLOAT", 0)
    model, dim = without_detector(estimator.model), {"pose": Samples(samples["pose"].images // 4)}
    assert report(gate(model, dim, ["int8"], dim), "int8").passed
    assert not report(gate(model, dim, ["int8"], {}), "int8").passed


def test_sensitive_layers_are_found_and_kept_in_float(estimator, samples):
    model = gate(rescaled(estimator.model, 2, np.r_[1000, np.ones(63)]), samples, ["int8"], {})
    assert report(model, "int8").passed
    assert "2 of 11 layers kept in float" in report(model, "int8").note


def test_fp16_overflow_is_caught_and_that_precision_is_refused(estimator, samples):
    model = gate(rescaled(estimator.model, 2, np.full(64, 1e5)), samples, ["fp16"], {})
    with pytest.raises(BackendError, match="overflows FP16"):
        PoseEstimator(model, "cpu", "fp16")


def test_fp16_does_not_pass_on_pictures_of_nothing(estimator, samples):
    blank = {name: Samples(each.images[:20] // 128) for name, each in samples.items()}
    model = gate(estimator.model, blank, ["fp16"], {})
    assert [model.precisions(name).count("fp16") for name in model.networks] == [0, 0]
    assert "sure of only 0" in report(model, "fp16").note


def test_rounding_keeps_7_bits_and_beats_the_nearest_step_on_other_pictures(estimator, samples):
    graph, images = estimator.model.graphs["pose", "fp32"], samples["pose"].images
    editor, wanted = Editor(graph), CpuRunner(graph)(images[1::2])["descriptor"]
    rounded, errors = round_layers(graph, [images[::2]], quantise.layers(graph)), []
    originals = {layer: editor.array(editor.producers[layer].input[1]) for layer in rounded}
    for is_ours in (True, False):
        for layer, (weights, steps) in rounded.items():
            steps = steps.reshape(-1, *[1] * (weights.ndim - 1))
            nearest = np.rint(originals[layer] / steps)
            assert weights.dtype == np.int8 and np.abs(weights).max() <= np.abs(nearest).max() == 63
            editor.constant(editor.producers[layer].input[1], (weights if is_ours else nearest) * steps)
        errors.append(np.linalg.norm(CpuRunner(editor.serialise(editor.nodes))(images[1::2])["descriptor"] - wanted))
    assert errors[0] < 0.7 * errors[1]


def test_a_fitted_map_brings_shifted_descriptors_back(estimator, samples):
    graph, images = estimator.model.graphs["pose", "fp32"], samples["pose"].images
    given = CpuRunner(graph)(images)["descriptor"]
    wanted = normalise(given + np.float32(0.08))
    mapped = CpuRunner(quantise.with_descriptor_map(graph, given[::2], wanted[::2]))(images[1::2])["descriptor"]
    assert np.linalg.norm(mapped - wanted[1::2]) < np.linalg.norm(given[1::2] - wanted[1::2]) / 3


@pytest.mark.parametrize("path", [BUILT_IN, ROOT / "models" / "pascal3d.pose"], ids=lambda path: path.stem)
def test_int8_graphs_suit_tensorrt_and_cannot_saturate_a_cpu(path):
    editor = Editor(for_tensorrt(load_model(path).graphs["pose", "int8"], "int8"))
    for node in editor.nodes:
        if node.op_type == "DequantizeLinear":
            scale, zero = editor.array(node.input[1]), editor.array(node.input[2])
            assert zero.dtype == np.int8 and not zero.any() and (scale > 0).all()
            is_weight = node.input[0] in editor.constants
            assert scale.ndim == is_weight
            assert not is_weight or np.abs(editor.array(node.input[0])).max() <= 63
        if node.op_type == "Add" and "DequantizeLinear" in map(editor.kind, node.input):
            assert "Conv" in map(editor.kind, node.input)
