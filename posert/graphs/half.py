"""The FP16 form of a stored FP32 graph."""

import numpy as np
import onnx
from onnx import TensorProto, helper

from posert.graphs.editor import WEIGHTED, Editor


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
