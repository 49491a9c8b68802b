"""What TensorRT 10.3 accepts, as far as NVIDIA documents it. TensorRT-RTX, which we can run, enforces less.

The operators and types are those that onnx-tensorrt's docs/operators.md gives both before 10.3 (8.5) and after it
(10.15), with int64, new in 10.0, wherever both have int32. An operator that is not here must be looked up and added.
"""

import onnx
from onnx import TensorProto as Type

from posert.graphs.editor import Editor

FLOATS = {Type.FLOAT, Type.FLOAT16}
NUMBERS = FLOATS | {Type.INT32, Type.INT64}
TYPES = {
    name: types
    for names, types in (
        ("ArgMax ArgMin AveragePool BatchNormalization Ceil Clip Conv ConvTranspose Cos Erf Exp Floor Gemm", FLOATS),
        ("GlobalAveragePool GlobalMaxPool GridSample HardSigmoid HardSwish LeakyRelu Log LogSoftmax MatMul", FLOATS),
        ("MaxPool Pow QuantizeLinear Reciprocal ReduceL2 ReduceMax ReduceMean ReduceMin ReduceSum Relu", FLOATS),
        ("Resize Round Sigmoid Sin Softmax Softplus Sqrt Tanh TopK", FLOATS),
        ("Abs Add DepthToSpace Div Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mod Mul Neg Pad", NUMBERS),
        ("ConstantOfShape Range ScatterElements Sign SpaceToDepth Sub", NUMBERS),
        ("Concat Expand Flatten Gather GatherElements Identity Reshape Shape Slice Split", NUMBERS | {Type.BOOL}),
        ("Constant Squeeze Tile Transpose Unsqueeze Where", NUMBERS | {Type.BOOL}),
        ("And Not Or", {Type.BOOL}),
        ("Cast", NUMBERS | {Type.BOOL, Type.UINT8}),
        ("DequantizeLinear", {Type.INT8}),
    )
    for name in names.split()
}
CHOICES = {
    "Resize": {"mode": (b"nearest", b"linear"), "antialias": (0,), "keep_aspect_ratio_policy": (b"stretch",)},
    "ScatterElements": {"reduction": (b"none",)},
    "TopK": {"sorted": (1,)},
}
CONSTANT_SECOND_INPUT = ("Reduce", "TopK", "Squeeze", "Unsqueeze", "QuantizeLinear", "DequantizeLinear")


def broken_rules(data):
    editor = Editor(data)
    graph = onnx.shape_inference.infer_shapes(editor.model, check_type=True, strict_mode=True).graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.input, *graph.value_info, *graph.output)}
    types |= {name: tensor.data_type for name, tensor in editor.constants.items()}
    broken = [f"opset {each.version}" for each in editor.model.opset_import if not each.domain and each.version > 20]
    for node in editor.nodes:
        broken += [f"{node.op_type} {node.output[0]}: {why}" for why in _faults(node, editor, types)]
    return broken


def _faults(node, editor, types):
    kind, first = node.op_type, (node.input or node.output)[0]
    if types[first] not in TYPES.get(kind, ()):
        yield f"not supported for {Type.DataType.Name(types[first])}"
    if types[first] == Type.UINT8 and first in editor.producers:
        yield "uint8 inside the network"
    for each in node.attribute:
        allowed = CHOICES.get(kind, {}).get(each.name)
        if allowed and onnx.helper.get_attribute_value(each) not in allowed:
            yield f"its {each.name}"
    if "Pool" in kind and (
        len(node.output) > 1 or any(set(a.ints) - {1} for a in node.attribute if a.name == "dilations")
    ):
        yield "indices or dilations"
    if kind.startswith(CONSTANT_SECOND_INPUT) and node.input[1:] and node.input[1] not in editor.constants:
        yield "its second input is not constant"
    elif kind == "TopK" and editor.array(node.input[1]).max() >= 3840:
        yield "k is too large"
    elif kind.endswith("uantizeLinear"):
        scale, zero = map(editor.array, node.input[1:])
        if zero.dtype != "int8" or zero.any() or not (scale > 0).all():
            yield "not signed and symmetric"
        if scale.ndim and first not in editor.constants:
            yield "an activation scaled per channel"
        if kind == "QuantizeLinear" and types[node.input[1]] != types[first]:
            yield "its scale has another type"
