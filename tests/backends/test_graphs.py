"""Every graph that we ship, as each GPU library gets it."""

import re

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from posert.backends.cpu import CpuRunner
from posert.backends.cuda.tensorrt_builder import build_plan, collected_log
from posert.backends.self_check import probe_inputs
from posert.codebooks.graph_search import search_graph
from posert.errors import BackendError
from posert.graphs.editor import Editor
from posert.graphs.repairs import at_cuda_opset, casting_inputs_first
from posert.graphs.variants import for_cpu, for_onnx_cuda, for_tensorrt
from posert.model.file import load_model
from posert.model.model import BUILT_IN, REFINER
from tests.backends.tensorrt_rules import broken_rules
from tests.world import ROOT

FORMAT_1 = ROOT / "tests" / "data" / "format1.pose"
MODELS = [*sorted(BUILT_IN.parent.glob("*.pose")), *sorted(ROOT.glob("models/*.pose")), FORMAT_1]
each_model = pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)


def stored_graphs(model):
    for (network, stored), graph in model.graphs.items():
        for precision in ["int8"] if stored == "int8" else ["fp32", "fp16"]:
            yield network, precision, graph


def build_offline(graph):
    """NVIDIA's parser and builder, from TensorRT-RTX, which needs no GPU to build."""
    rtx = pytest.importorskip("tensorrt_rtx", reason="`make test` installs TensorRT-RTX on x86-64 Linux")

    def for_ampere(config):
        config.num_compute_capabilities = 1
        config.set_compute_capability(rtx.ComputeCapability.SM86, 0)

    return build_plan(rtx, graph, (1, 8), for_ampere)


@each_model
def test_every_graph_keeps_to_tensorrts_documented_rules(path):
    for _, precision, graph in stored_graphs(load_model(path)):
        assert broken_rules(for_tensorrt(graph, precision)) == []


@each_model
def test_nvidias_parser_and_builder_accept_every_graph(path):
    for _, precision, graph in stored_graphs(load_model(path)):
        assert build_offline(for_tensorrt(graph, precision))


def test_the_search_graph_suits_tensorrt(estimator):
    graph = for_tensorrt(search_graph([obj.codebook for obj in estimator.model.objects]), "fp32")
    assert broken_rules(graph) == []
    assert build_offline(graph)


def test_nvidias_own_messages_are_kept():
    with collected_log() as lines, pytest.raises(BackendError, match="cannot parse"):
        build_offline(one_node("Det", 19))
    assert any(line.startswith("ERROR") and "Det" in line for line in lines)


def assert_same_answers(graph, original, inputs):
    found = CpuRunner(graph)(*inputs)
    for name, expected in CpuRunner(original)(*inputs).items():
        np.testing.assert_allclose(found[name], expected, 1e-4, 1e-4)


@pytest.mark.parametrize(("network", "fault"), [("pose", "Shape .* UINT8"), ("detector", "Equal .* BOOL")])
def test_format_1_graphs_break_a_rule_and_are_repaired(network, fault):
    model = load_model(FORMAT_1)
    graph = model.graphs[network, "fp32"]
    assert re.fullmatch(fault, "\n".join(broken_rules(graph)))
    onnx.checker.check_model(repaired := for_tensorrt(graph, "fp32"), full_check=True)
    assert_same_answers(repaired, graph, probe_inputs(model, network))


@pytest.mark.parametrize(("path", "network"), [(BUILT_IN, "pose"), (REFINER, "refiner")])
def test_the_cpus_int8_graph_never_casts_its_pixels(path, network):
    editor = Editor(for_cpu(casting_inputs_first(load_model(path).graphs[network, "int8"]), "int8"))
    assert "Cast" not in [node.op_type for node in editor.consumers["images"]]


@each_model
def test_cuda_gets_opset_18_with_the_same_answers(path):
    model = load_model(path)
    for network, precision, graph in stored_graphs(model):
        lowered, inputs = for_onnx_cuda(graph, precision), [array[:1] for array in probe_inputs(model, network)]
        if precision != "int8":  # which that backend does not choose
            assert Editor(lowered).model.opset_import[0].version == 18
        if precision == "fp32":
            assert_same_answers(lowered, graph, inputs)


def one_node(kind, opset, *constants, **attributes):
    tensors = [onnx.numpy_helper.from_array(array, f"c{at}") for at, array in enumerate(constants)]
    names = [tensor.name for tensor in tensors]
    node = helper.make_node(kind, ["x", *[""] * (kind == "Resize"), *names], ["y"], **attributes)
    x, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, s) for name, s in (("x", [1, 1, 4, 4]), ("y", "nchw"))
    )
    graph = helper.make_graph([node], kind, [x], [y], tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9).SerializeToString()


@pytest.mark.parametrize(
    "graph",
    [
        one_node("Resize", 19, np.float32([1, 1, 2, 2]), coordinate_transformation_mode="half_pixel_symmetric"),
        one_node("AveragePool", 19, kernel_shape=[2, 2], dilations=[2, 2]),
        one_node("GridSample", 20, np.zeros((1, 2, 2, 2), np.float32), mode="linear"),
        one_node("Relu", 17),
    ],
    ids=["a new mode", "a new attribute", "a renamed mode", "old enough"],
)
def test_a_graph_that_needs_its_opset_keeps_it(graph):
    assert at_cuda_opset(graph) == graph
