"""An equal rewrite of nearest-neighbour upsampling, for ONNX Runtime's INT8 graphs on a CPU."""

import numpy as np
import onnx
from onnx import helper

from posert.graphs.editor import Editor

_REPEATING = {"mode": b"nearest", "coordinate_transformation_mode": b"asymmetric", "nearest_mode": b"floor"}


def gathering_upsamples(data: bytes) -> bytes:
    """Double quantised maps by gathering whole pixels. With the channels last, Resize copies a byte at a time."""
    editor, nodes = Editor(data), []
    inferred = onnx.shape_inference.infer_shapes(editor.model).graph.value_info
    shapes = {value.name: [d.dim_value for d in value.type.tensor_type.shape.dim[1:]] for value in inferred}
    for node in editor.nodes:
        if not _doubles_integers(editor, node, shapes):
            nodes.append(node)
            continue
        output, (source, *scaling) = node.output[0], editor.producers[node.input[0]].input
        rows, columns = (
            editor.constant(f"halves.{side}", np.arange(side, dtype=np.int64) // 2) for side in shapes[output][1:]
        )
        nodes += [
            helper.make_node("Transpose", [source], [f"{output}.pixels"], perm=[0, 2, 3, 1]),
            helper.make_node("Gather", [f"{output}.pixels", columns], [f"{output}.wider"], axis=2),
            helper.make_node("Gather", [f"{output}.wider", rows], [f"{output}.taller"], axis=1),
            helper.make_node("Transpose", [f"{output}.taller"], [f"{output}.planes"], perm=[0, 3, 1, 2]),
            helper.make_node("DequantizeLinear", [f"{output}.planes", *scaling], [output]),
        ]
    return editor.serialise(nodes)


def _doubles_integers(editor: Editor, node: onnx.NodeProto, shapes: dict[str, list[int]]) -> bool:
    if node.op_type != "Resize" or editor.kind(node.input[0]) != "DequantizeLinear":
        return False
    before, after = shapes.get(node.input[0], []), shapes.get(node.output[0])
    repeats = _REPEATING.items() <= {(each.name, each.s) for each in node.attribute}
    return repeats and len(before) == 3 and all(before) and after == [before[0], 2 * before[1], 2 * before[2]]
