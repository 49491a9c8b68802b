"""Each backend's form of a stored INT8 graph."""

from copy import deepcopy
from typing import NamedTuple

import numpy as np
from onnx import helper

from posert.graphs.editor import RESHAPING, WEIGHTED, Editor


class _Pixels(NamedTuple):
    """A float tensor that is only a uint8 tensor times a constant, and so needs no quantising."""

    source: str
    scale: float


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
    pixels: dict[str, _Pixels] = {}
    nodes = []
    for node in editor.nodes:
        kind, first, output = node.op_type, node.input[0] if node.input else "", node.output[0]
        if kind == "Cast" and first == editor.graph.input[0].name:
            pixels[output] = _Pixels(first, 1.0)
        elif kind == "Shape" and first in pixels:  # or the pixels would be cast for this alone
            node.input[0] = pixels[first].source
        elif first in pixels and kind in ("Transpose", "Split"):
            moved = deepcopy(node)
            moved.name, moved.input[0] = "", pixels[first].source
            for place, name in enumerate(node.output):
                moved.output[place] = f"{name}.bytes"
                pixels[name] = _Pixels(moved.output[place], pixels[first].scale)
            nodes.append(moved)
        elif first in pixels and kind == "Mul" and node.input[1] in editor.constants:
            if not (factor := editor.array(node.input[1])).ndim and factor > 0:
                pixels[output] = _Pixels(pixels[first].source, pixels[first].scale * float(factor))
        elif first in pixels and kind == "Sub" and node.input[1] in editor.constants:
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
            is_unsigned = first in positive or first in pixels
            scale = editor.array(node.input[1]) * (127 / 255 if is_unsigned else 1)
            scale = np.array(pixels[first].scale) if first in pixels else scale
            parameters = [
                editor.constant(f"{output}.scale", np.array(scale, np.float32)),
                editor.constant(f"{output}.zero", np.array(0 if is_unsigned else 128, np.uint8)),
            ]
            for each in (node, *editor.consumers[output]):
                each.input[1], each.input[2] = parameters
                each.input[0] = pixels[first].source if first in pixels else each.input[0]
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
