"""Each backend's own variant of a stored graph."""

from collections import defaultdict

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from posert.arrays import Array

OPSET, IR_VERSION = 19, 9
WEIGHTED = ("Conv", "Gemm")
RESHAPING = ("MaxPool", "Resize", "Reshape", "Flatten", "Transpose", "Concat")
"""Operators that only move values, and so can work on integers at their input's scale."""


class Editor:
    """A graph with its connections looked up."""

    def __init__(self, data: bytes) -> None:
        self.model = onnx.load_model_from_string(data)
        self.graph = self.model.graph
        self.nodes = list(self.graph.node)
        self.constants = {tensor.name: tensor for tensor in self.graph.initializer}
        self.producers = {name: node for node in self.nodes for name in node.output}
        self.consumers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in self.nodes:
            for name in node.input:
                self.consumers[name].append(node)

    def kind(self, tensor: str) -> str:
        """Return the operator that makes a tensor, or an empty string."""
        return self.producers[tensor].op_type if tensor in self.producers else ""

    def source(self, tensor: str) -> str:
        """Return the first input of the node that makes a tensor."""
        return str(self.producers[tensor].input[0])

    def array(self, name: str) -> Array:
        """Return a constant's value."""
        return numpy_helper.to_array(self.constants[name])

    def constant(self, name: str, value: Array) -> str:
        """Add or replace a constant, and return its name."""
        if name not in self.constants:
            self.constants[name] = self.graph.initializer.add()
        self.constants[name].CopyFrom(numpy_helper.from_array(value, name))
        return name

    def serialise(self, nodes: list[onnx.NodeProto]) -> bytes:
        """Return the graph with these nodes, less whatever its outputs do not need."""
        needed, kept = {value.name for value in self.graph.output}, []
        for node in reversed(nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                kept.append(node)
        constants = [tensor for name, tensor in self.constants.items() if name in needed]
        graph = helper.make_graph(kept[::-1], self.graph.name, self.graph.input, self.graph.output, constants)
        model = helper.make_model(graph, opset_imports=self.model.opset_import, ir_version=self.model.ir_version)
        return bytes(model.SerializeToString())


def variant(graph: bytes, backend: str, precision: str) -> bytes:
    """Derive what a backend runs from the stored FP32 or INT8 graph."""
    if precision == "fp16":
        return to_half(graph)
    if precision == "int8":
        return unsigned_for_cpu(graph) if backend == "cpu" else fusing_residuals(graph)
    return graph


def to_half(data: bytes) -> bytes:
    """Compute from the input to the last large weighted layer in FP16. Heads and coordinates stay in FP32."""
    editor = Editor(data)
    inferred = onnx.shape_inference.infer_shapes(editor.model).graph
    floats = {
        v.name for v in (*inferred.value_info, *inferred.input, *inferred.output) if v.type.tensor_type.elem_type == 1
    }
    floats |= {name for name, tensor in editor.constants.items() if tensor.data_type == TensorProto.FLOAT}
    upstream: set[str] = set()
    for node in reversed(editor.nodes):
        weights = editor.constants.get(node.input[1]) if node.op_type in (*WEIGHTED, "MatMul") else None
        is_heavy = weights is not None and (node.op_type == "Conv" or np.prod(weights.dims) > 50_000)
        if is_heavy or upstream.intersection(node.output):
            upstream.update(node.input, node.output)
    graph_outputs = {value.name for value in editor.graph.output}
    halved: set[str] = set()
    nodes = []
    for node in editor.nodes:
        if not upstream.intersection(node.output) or node.op_type in ("Constant", "ConstantOfShape", "Range"):
            nodes.append(node)
            continue
        for place, name in enumerate(node.input):
            if name in floats and not (node.op_type == "Resize" and place):  # its scales are always FP32
                node.input[place] = f"{name}.half"
                if name in editor.constants:
                    editor.constant(f"{name}.half", editor.array(name).astype(np.float16))
                elif name not in halved:
                    nodes.append(helper.make_node("Cast", [name], [f"{name}.half"], to=TensorProto.FLOAT16))
                    halved.add(name)
        nodes.append(node)
        for place, name in enumerate(node.output):
            if name in floats | graph_outputs:
                node.output[place] = f"{name}.half"
                halved.add(name)
                nodes.append(helper.make_node("Cast", [f"{name}.half"], [name], to=TensorProto.FLOAT))
                if node.op_type == "Cast":
                    next(each for each in node.attribute if each.name == "to").i = TensorProto.FLOAT16
    return editor.serialise(nodes)


def fusing_residuals(data: bytes) -> bytes:
    """Drop the Q/DQ between a convolution and the Add that it feeds, so that TensorRT fuses the two."""
    editor = Editor(data)
    for node in editor.nodes:
        for place, name in enumerate(node.input if node.op_type == "Add" else ()):
            unquantised = editor.source(editor.source(name)) if editor.kind(name) == "DequantizeLinear" else ""
            if editor.kind(unquantised) == "Conv":
                node.input[place] = unquantised
                break
    return editor.serialise(editor.nodes)


def unsigned_for_cpu(data: bytes) -> bytes:
    """Make activations uint8 and biases int32, which ONNX Runtime's fast integer kernels need.

    Weights have 7 bits, so these kernels cannot saturate on processors without VNNI.
    """
    editor = Editor(data)
    positive: set[str] = set()
    pixel_scales: dict[str, float] = {}  # tensors that are the uint8 input, transposed and times a constant
    nodes = []
    for node in editor.nodes:
        kind, first, output = node.op_type, node.input[0] if node.input else "", node.output[0]
        if kind == "Cast" and first == editor.graph.input[0].name:
            pixel_scales[output] = 1.0
        elif first in pixel_scales and kind == "Transpose":
            pixel_scales[output] = pixel_scales[first]
            nodes.append(helper.make_node(kind, [editor.graph.input[0].name], ["pixels"], perm=node.attribute[0].ints))
        elif (
            first in pixel_scales
            and kind == "Mul"
            and node.input[1] in editor.constants
            and not editor.constants[node.input[1]].dims
        ):
            pixel_scales[output] = pixel_scales[first] * float(editor.array(node.input[1]))
        elif first in pixel_scales and kind == "Sub" and node.input[1] in editor.constants:
            # A mean for each of three channels is broadcast three values at a time. A whole picture of it is not.
            height, width, channels = (d.dim_value for d in editor.graph.input[0].type.tensor_type.shape.dim[1:])
            mean = editor.array(node.input[1])
            if mean.shape[-3:] == (channels, 1, 1):
                node.input[1] = editor.constant(f"{output}.mean", np.tile(mean, (height, width)))
        sources = node.input if kind in ("Add", "Concat") else [first]
        if kind == "Relu" or (
            kind in (*RESHAPING, "Add", "QuantizeLinear", "DequantizeLinear") and positive.issuperset(sources)
        ):
            positive.add(output)
        if kind == "QuantizeLinear":
            is_unsigned = first in positive or first in pixel_scales
            scale = pixel_scales.get(first) or editor.array(node.input[1]) * (127 / 255 if is_unsigned else 1)
            parameters = [
                editor.constant(f"{output}.scale", np.array(scale, np.float32)),
                editor.constant(f"{output}.zero", np.array(0 if is_unsigned else 128, np.uint8)),
            ]
            for each in (node, *editor.consumers[output]):
                each.input[1], each.input[2] = parameters
                each.input[0] = "pixels" if first in pixel_scales else each.input[0]
            if editor.kind(first) == "Relu":  # uint8 already clips at zero
                node.input[0] = editor.source(first)
        if kind in WEIGHTED and len(node.input) > 2 and editor.kind(node.input[1]) == "DequantizeLinear":
            scales = editor.array(editor.producers[first].input[1]) * editor.array(
                editor.producers[node.input[1]].input[1]
            )
            bias = np.rint(editor.array(node.input[2]).astype(float) / scales).clip(-(2**30), 2**30).astype(np.int32)
            stored = [editor.constant(f"{output}.bias", bias), editor.constant(f"{output}.bias_scale", scales)]
            node.input[2] = f"{output}.bias_float"
            nodes.append(helper.make_node("DequantizeLinear", stored, [node.input[2]], axis=0))
        nodes.append(node)
    return editor.serialise(nodes)
