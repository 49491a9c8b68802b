"""Rewrites that change no answer, for what the GPU libraries do not accept."""

import onnx

from posert.graphs.editor import Editor

_CUDA_OPSET = 18
_GIVING_TRUTHS = frozenset({"And", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Not", "Or"})
_NEWER_MODES = (b"half_pixel_symmetric", b"wrap")  # onnx's converter lets these through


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
    """Convert a graph to opset 18, or return it as it is if it needs a later one.

    ONNX Runtime has no CUDA kernel for opset 19's Resize up to at least 1.24, and would run it on the CPU.
    """
    model = onnx.load_model_from_string(data)
    opset = max(each.version for each in model.opset_import if each.domain in ("", "ai.onnx"))
    if opset <= _CUDA_OPSET or any(each.s in _NEWER_MODES for node in model.graph.node for each in node.attribute):
        return data
    try:
        return bytes(onnx.version_converter.convert_version(model, _CUDA_OPSET).SerializeToString())
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError):
        return data
