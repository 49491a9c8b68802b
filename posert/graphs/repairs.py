"""Rewrites that change no answer, for what the GPU libraries do not accept."""

import onnx

from posert.graphs.editor import Editor

_CUDA_OPSET = 18
# Since opset 18 these have gained only types and attributes, which the checker catches if a graph uses them.
_SAME_MEANING = frozenset(
    "AveragePool Cast Constant ConstantOfShape Conv ConvTranspose Cos DequantizeLinear Equal Flatten "  # noqa: SIM905
    "GlobalAveragePool HardSigmoid HardSwish Identity MaxPool Pad QuantizeLinear ReduceMax ReduceMin Reshape Resize "
    "Shape Sin Size Softplus Squeeze TopK Transpose Unsqueeze".split()
)
_GIVING_TRUTHS = frozenset({"And", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Not", "Or"})
_NEWER_MODES = (b"half_pixel_symmetric", b"wrap")


def within_tensorrt_rules(data: bytes) -> bytes:
    """Repair one of our own graphs, which take uint8 pictures. Any other is left as its maker wrote it."""
    editor = Editor(data)
    takes_bytes = any(value.type.tensor_type.elem_type == onnx.TensorProto.UINT8 for value in editor.graph.input)
    return comparing_numbers(casting_inputs_first(data)) if takes_bytes else data


def casting_inputs_first(data: bytes) -> bytes:
    """Let only a Cast read a uint8 input, as TensorRT requires. PyTorch's exporter also has Shape read it."""
    editor = Editor(data)
    casts = {
        value.name: node
        for value in editor.graph.input
        for node in editor.consumers[value.name]
        if value.type.tensor_type.elem_type == onnx.TensorProto.UINT8 and node.op_type == "Cast"
    }
    for node in editor.nodes:
        if node.op_type == "Shape":
            source = node.input[0]
            while editor.kind(source) == "Cast":
                source = editor.source(source)
            node.input[0] = casts[source].output[0] if source in casts else node.input[0]
    first = {node.output[0] for node in casts.values()}
    return editor.serialise(sorted(editor.nodes, key=lambda node: node.output[0] not in first))


def comparing_numbers(data: bytes) -> bytes:
    """Cast truth values to integers where Equal compares them, which TensorRT does not document."""
    editor, nodes = Editor(data), []
    for node in editor.nodes:
        if node.op_type == "Equal" and _GIVING_TRUTHS.intersection(map(editor.kind, node.input)):
            for place, name in enumerate(node.input):
                node.input[place] = f"{node.output[0]}.side{place}"
                nodes.append(onnx.helper.make_node("Cast", [name], [node.input[place]], to=onnx.TensorProto.INT32))
        nodes.append(node)
    return editor.serialise(nodes)


def at_cuda_opset(data: bytes) -> bytes:
    """Mark a graph as opset 18 if it means the same there, or else return it as it is.

    ONNX Runtime has no CUDA kernel for opset 19's Resize up to at least 1.24, and would run it on the CPU.
    onnx's version converter cannot go down from 19.
    """
    model = onnx.load_model_from_string(data)
    standard = next(each for each in model.opset_import if each.domain in ("", "ai.onnx"))
    if standard.version <= _CUDA_OPSET:
        return data
    for node in model.graph.node:
        has_changed = onnx.defs.get_schema(node.op_type, standard.version).since_version > _CUDA_OPSET
        if (has_changed and node.op_type not in _SAME_MEANING) or any(a.s in _NEWER_MODES for a in node.attribute):
            return data
        for each in list(node.attribute):
            if each.name == "saturate" or (each.name == "dilations" and set(each.ints) == {1}):
                node.attribute.remove(each)
    standard.version = _CUDA_OPSET
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return data
    return bytes(model.SerializeToString())
