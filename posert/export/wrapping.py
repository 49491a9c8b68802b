"""Giving someone else's ONNX graph our inputs and outputs."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import TensorProto, helper

from posert.arrays import Array
from posert.backends.cpu import CpuRunner
from posert.errors import BackendError, ModelError
from posert.graphs.editor import IR_VERSION, OPSET, Editor
from posert.limits import MAX_CROP_PX
from posert.model.validation import shape_of

THEIRS = "theirs/"


def taking_crops(
    model: onnx.ModelProto, size_px: int | None, mean: Sequence[float], std: Sequence[float], *, bgr: bool
) -> tuple[bytes, int]:
    """Put the cast and the normalisation in front of a graph, and free its batch size. Returns it and its side."""
    constants = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in constants]
    shape = shape_of(inputs[0]) if len(inputs) == 1 else ()
    if len(shape) != 4 or 3 not in (shape[1], shape[3]) or inputs[0].type.tensor_type.elem_type != TensorProto.FLOAT:
        raise ModelError("it must take one float32 image, as (n, 3, size, size) or (n, size, size, 3)")
    channels_first = shape[1] == 3
    sides = {*(shape[2:] if channels_first else shape[1:3]), size_px or 0} - {0}
    if len(sides) != 1 or not 8 <= (side := sides.pop()) <= MAX_CROP_PX:
        raise ModelError(f"its input is {shape}. It must be square, and --size must give the side where it is 0")
    name = THEIRS + inputs[0].name
    try:
        model = onnx.compose.add_prefix(onnx.version_converter.convert_version(model, OPSET), THEIRS)
    except (
        RuntimeError,
        ValueError,
        onnx.version_converter.ConvertError,
        onnx.shape_inference.InferenceError,
    ) as error:
        raise ModelError(f"it cannot be converted to opset {OPSET} ({error}). Export it at that opset") from error
    model.ir_version = IR_VERSION
    editor = Editor(model.SerializeToString())
    for node in editor.nodes:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            editor.constant(node.output[0], onnx.numpy_helper.to_array(node.attribute[0].t))
        target = (
            editor.array(node.input[1]) if node.op_type == "Reshape" and node.input[1] in editor.constants else None
        )
        if shape[0] and target is not None and target[:1].tolist() == [shape[0]]:  # a traced batch size
            node.input[1] = editor.constant(f"{node.output[0]}.shape", np.array([0, *target[1:]], np.int64))
            del node.attribute[:]
    layout = (3, 1, 1) if channels_first else (3,)
    front = [
        helper.make_node("Cast", ["images"], ["float"], to=TensorProto.FLOAT),
        helper.make_node("Transpose", ["float"], ["laid_out"], perm=[0, 3, 1, 2] if channels_first else [0, 1, 2, 3]),
        helper.make_node(
            "Gather",
            ["laid_out", editor.constant("order", np.arange(3)[:: 1 if bgr else -1])],
            ["ordered"],
            axis=1 if channels_first else 3,
        ),
        helper.make_node("Sub", ["ordered", editor.constant("mean", _floats(mean, layout) * 255)], ["centred"]),
        helper.make_node("Mul", ["centred", editor.constant("gain", 1 / (_floats(std, layout) * 255))], [name]),
    ]
    del editor.graph.input[:]
    editor.graph.input.append(helper.make_tensor_value_info("images", TensorProto.UINT8, ["batch", side, side, 3]))
    for output in editor.graph.output:
        output.type.tensor_type.ClearField("shape")
    graph = editor.serialise(front + [node for node in editor.nodes if node.output[0] not in editor.constants])
    return _with_output_shapes(graph, side), side


def _floats(values: Sequence[float], shape: tuple[int, ...]) -> Array:
    return np.array(values, np.float32).reshape(shape)


def _with_output_shapes(graph: bytes, side: int) -> bytes:
    """Run the graph, to check that batches work and to learn its outputs' shapes."""
    images = np.random.default_rng(0).integers(0, 256, (3, side, side, 3), np.uint8)
    runner = CpuRunner(graph)
    try:
        together, alone = runner(images), runner(images[2:])
        batches = all(
            len(together[key]) == 3 and np.allclose(together[key][2:], alone[key], 1e-2, 1e-3) for key in alone
        )
    except BackendError:
        batches = False
    if not batches:
        raise ModelError("it gives other answers, or none, in a batch. Export it in eval mode, with a dynamic batch")
    editor = Editor(graph)
    _set_outputs(editor, {name: array.shape[1:] for name, array in together.items()})
    return editor.serialise(editor.nodes)


def _set_outputs(editor: Editor, shapes: dict[str, tuple[int, ...]]) -> None:
    del editor.graph.output[:]
    for name, shape in shapes.items():
        editor.graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *shape]))


def giving_descriptors(graph: bytes) -> bytes:
    """Normalise the descriptor, which is the first output not of 4 values. One of 4 is an `xyzw` quaternion."""
    editor = Editor(graph)
    sizes = {value.name: int(np.prod(shape_of(value)[1:])) for value in editor.graph.output}
    descriptor = next((name for name, size in sizes.items() if size != 4), None)
    quaternion = next((name for name, size in sizes.items() if size == 4), None)
    if descriptor is None or not 2 <= sizes[descriptor] <= 4096:
        raise ModelError(f"its outputs have {list(sizes.values())} values; a descriptor has from 2 to 4096, and not 4")
    nodes, shapes = editor.nodes, dict[str, tuple[int, ...]](descriptor=(sizes[descriptor],))

    def unit(source: str, name: str) -> None:
        nodes.append(helper.make_node("Flatten", [source], [f"{name}.flat"]))
        nodes.append(
            helper.make_node("ReduceL2", [f"{name}.flat", editor.constant("across", np.array([1]))], [f"{name}.norm"])
        )
        nodes.append(
            helper.make_node(
                "Max", [f"{name}.norm", editor.constant("tiny", np.array(1e-12, np.float32))], [f"{name}.safe"]
            )
        )
        nodes.append(helper.make_node("Div", [f"{name}.flat", f"{name}.safe"], [name]))

    unit(descriptor, "descriptor")
    if quaternion is not None:
        unit(quaternion, "q")
        for name, shape in (("q.column", [-1, 1, 4, 1]), ("q.row", [-1, 1, 1, 4])):
            nodes.append(helper.make_node("Reshape", ["q", editor.constant(f"{name}.shape", np.array(shape))], [name]))
        nodes.append(helper.make_node("Mul", ["q.column", "q.row"], ["rotation"]))
        shapes["rotation"] = 1, 4, 4
    _set_outputs(editor, shapes)
    return editor.serialise(nodes)
