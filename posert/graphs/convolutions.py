"""Equal rewrites of a CPU's INT8 graph into convolutions, for which OpenVINO has its fastest integer kernels."""

import numpy as np
import onnx
from onnx import helper

from posert.graphs.editor import Editor

_KEEPING_CHANNELS = ("AveragePool", "QuantizeLinear", "DequantizeLinear")
_HALVING = {"kernel_shape": [2, 2], "strides": [2, 2], "pads": [0] * 4, "ceil_mode": 0, "auto_pad": b"NOTSET"}
_DENSE = {"alpha": 1, "beta": 1, "transA": 0, "transB": 1}


def as_convolutions(data: bytes) -> bytes:
    """Rewrite quantised dense layers and the shrinking of the picture, and let the first layer read bytes."""
    editor, nodes = Editor(data), []
    channels = editor.graph.input[0].type.tensor_type.shape.dim[-1].dim_value
    pictures: set[str] = set()
    for node in editor.nodes:
        is_picture = bool(node.input) and node.input[0] in pictures
        if _dequantises_picture(editor, node) or (is_picture and node.op_type in _KEEPING_CHANNELS):
            pictures.add(node.output[0])
        if node.op_type == "Gemm" and _is_plain_dense(editor, node):
            nodes += _dense(editor, node)
        elif node.op_type == "AveragePool" and is_picture and _is_halving(node):
            nodes += _halving(editor, node, channels)
        elif _dequantises_picture(editor, node):
            nodes += _transposing_last(editor, node)
        else:
            nodes.append(node)
    return editor.serialise(nodes)


def _attributes(node: onnx.NodeProto) -> dict[str, object]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


def _is_plain_dense(editor: Editor, node: onnx.NodeProto) -> bool:
    is_quantised = all(editor.kind(name) == "DequantizeLinear" for name in node.input)
    return is_quantised and _DENSE | {"transB": 0} | _attributes(node) == _DENSE


def _dense(editor: Editor, node: onnx.NodeProto) -> list[onnx.NodeProto]:
    """A dense layer's kernel packs the weights anew at each call, which for one row takes ten times the arithmetic."""
    output, stored = node.output[0], editor.source(node.input[1])
    weights = editor.array(stored)
    editor.constant(stored, weights.reshape(*weights.shape[:2], 1, 1))
    axes = editor.constant("pixel.axes", np.array([2, 3]))
    return [
        helper.make_node("Unsqueeze", [node.input[0], axes], [f"{output}.pixel"]),
        helper.make_node("Conv", [f"{output}.pixel", *node.input[1:]], [f"{output}.convolved"]),
        helper.make_node("Squeeze", [f"{output}.convolved", axes], [output]),
    ]


def _is_halving(node: onnx.NodeProto) -> bool:
    attributes = {"strides": [1, 1]} | _attributes(node)
    attributes.pop("count_include_pad", None)
    return _HALVING | attributes == _HALVING


def _halving(editor: Editor, node: onnx.NodeProto, channels: int) -> list[onnx.NodeProto]:
    """The pooling kernel is six times slower on so few channels."""
    output, ones = node.output[0], np.eye(channels, dtype=np.int8)[..., None, None] * np.ones((2, 2), np.int8)
    stored = [editor.constant(f"{output}.ones", ones), editor.constant("quarter", np.array(0.25, np.float32))]
    return [
        helper.make_node("DequantizeLinear", stored, [f"{output}.weights"]),
        helper.make_node("Conv", [node.input[0], f"{output}.weights"], [output], strides=[2, 2]),
    ]


def _dequantises_picture(editor: Editor, node: onnx.NodeProto) -> bool:
    follows_transpose = node.op_type == "DequantizeLinear" and editor.kind(node.input[0]) == "Transpose"
    return follows_transpose and editor.source(node.input[0]) == editor.graph.input[0].name


def _transposing_last(editor: Editor, node: onnx.NodeProto) -> list[onnx.NodeProto]:
    """In this order the transposition costs nothing. In the other, the convolution that follows runs in FP32."""
    transpose, output = editor.producers[node.input[0]], node.output[0]
    return [
        helper.make_node("DequantizeLinear", [transpose.input[0], *node.input[1:]], [f"{output}.pixels"]),
        helper.make_node("Transpose", [f"{output}.pixels"], [output], perm=_attributes(transpose)["perm"]),
    ]
