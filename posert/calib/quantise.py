"""Explicit, symmetric Q/DQ with per-channel weights, on ONNX Runtime's calibrator."""

import tempfile
from collections.abc import Collection, Mapping, Sequence
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import onnx
from onnx import helper
from onnxruntime.quantization import CalibrationDataReader, CalibrationMethod, create_calibrator

from posert.arrays import Array
from posert.calib.rounding import Rounded
from posert.graphs.editor import RESHAPING, WEIGHTED, Editor

_SMALLEST = {"Conv": 1000, "Gemm": 200_000}  # weights; below this a layer is a head, and costs nothing
_BATCH_BYTES = 400_000


class _Batch(CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, feeds: dict[str, Array]) -> None:
        self._feeds = iter([feeds])

    def get_next(self) -> dict[str, Array] | None:
        return next(self._feeds, None)


def activation_ranges(graph: bytes, inputs: Sequence[Array]) -> dict[str, float]:
    """Return the magnitude that each tensor stays under, but for one value in 100,000."""
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(None):
        (path := Path(folder) / "graph.onnx").write_bytes(graph)
        calibrator = create_calibrator(
            path,
            [*WEIGHTED, *RESHAPING, "Add", "Relu", "Clip", "MatMul"],
            str(Path(folder) / "measuring.onnx"),
            CalibrationMethod.Percentile,
            providers=["CPUExecutionProvider"],
        )
        names, size = (
            [value.name for value in calibrator.model.graph.input],
            max(_BATCH_BYTES // inputs[0][0].nbytes, 2),
        )
        for start in range(0, len(inputs[0]), size):  # it holds every tensor of a call in memory
            calibrator.collect_data(
                _Batch({n: array[start : start + size] for n, array in zip(names, inputs, strict=True)})
            )
        measured = calibrator.compute_data()
    return {name: float(np.abs(measured[name].range_value).max()) for name in measured}


def layers(graph: bytes) -> list[str]:
    """Return the layers worth quantising, named by their outputs."""
    editor = Editor(graph)
    return [node.output[0] for node in editor.nodes if _is_quantisable(node, editor)]


def _is_quantisable(node: onnx.NodeProto, editor: Editor) -> bool:
    if node.op_type not in WEIGHTED or not all(name in editor.constants for name in node.input[1:]):
        return False
    by_rows = node.op_type == "Conv" or any(each.name == "transB" and each.i for each in node.attribute)
    return by_rows and bool(np.prod(editor.constants[node.input[1]].dims) >= _SMALLEST[node.op_type])


def quantise(graph: bytes, ranges: Mapping[str, float], chosen: Mapping[str, Rounded]) -> bytes:
    """Put the chosen layers in INT8, with the additions and reshapes between them."""
    editor = Editor(graph)
    spans = _tensors_to_quantise(editor, ranges, chosen)
    zero = editor.constant("zero.int8", np.array(0, np.int8))
    nodes = []
    for node in editor.nodes:
        stays_float = node.op_type in WEIGHTED and node.output[0] not in chosen
        for place, name in enumerate(node.input):
            if name in spans and not (stays_float and editor.kind(name) not in ("Relu", *RESHAPING)):
                node.input[place] = f"{name}.dq"
        if node.output[0] in chosen:
            name, (weights, steps) = node.input[1], chosen[node.output[0]]
            stored = [
                editor.constant(f"{name}.int8", weights),
                editor.constant(f"{name}.scales", steps),
                editor.constant(f"{name}.zeros", np.zeros(len(steps), np.int8)),
            ]
            node.input[1] = f"{node.output[0]}.weights"
            nodes.append(helper.make_node("DequantizeLinear", stored, [node.input[1]], axis=0))
        nodes.append(node)
        if (name := node.output[0]) in spans:
            scale = editor.constant(f"{name}.step", np.array(max(spans[name], 1e-6) / 127, np.float32))
            nodes.append(helper.make_node("QuantizeLinear", [name, scale, zero], [f"{name}.q"]))
            nodes.append(helper.make_node("DequantizeLinear", [f"{name}.q", scale, zero], [f"{name}.dq"]))
    return editor.serialise(nodes)


def _tensors_to_quantise(editor: Editor, ranges: Mapping[str, float], chosen: Collection[str]) -> dict[str, float]:
    """Return each activation that gets a Q/DQ pair, and the magnitude that its 127 steps span."""
    spans: dict[str, float] = {}
    for node in editor.nodes:
        output = node.output[0]
        sources = node.input if node.op_type in ("Add", "Concat") else node.input[:1]
        follows = bool(sources) and all(name in spans for name in sources) and output in ranges
        if output in chosen or (node.op_type == "Add" and follows):
            after = editor.consumers[output]
            result = after[0].output[0] if len(after) == 1 and after[0].op_type in ("Relu", "Clip") else output
            spans[result] = ranges[result]
            if output in chosen:
                spans.setdefault(node.input[0], ranges[node.input[0]])
        elif node.op_type in RESHAPING and follows:
            spans[output] = max(spans[name] for name in sources)
    return spans


def with_descriptor_map(graph: bytes, quantised: Array, exact: Array) -> bytes:
    """Append the affine map that best takes quantised descriptors back to those that the codebook was built from."""
    padded = np.column_stack([quantised, np.ones(len(quantised))]).astype(float)
    # Ridge on the correction, so that directions which the samples do not cover are left alone.
    shift = np.linalg.solve(padded.T @ padded + np.eye(padded.shape[1]), padded.T @ (exact - quantised))
    editor = Editor(graph)
    editor.producers["descriptor"].output[0] = "descriptor.raw"
    matrix = editor.constant("descriptor.map", (np.eye(exact.shape[1]) + shift[:-1]).astype(np.float32))
    offset = editor.constant("descriptor.offset", shift[-1].astype(np.float32))
    tail = [
        helper.make_node("Gemm", ["descriptor.raw", matrix, offset], ["descriptor.mapped"]),
        helper.make_node(
            "ReduceL2", ["descriptor.mapped", editor.constant("descriptor.axis", np.array([1]))], ["descriptor.length"]
        ),
        helper.make_node("Div", ["descriptor.mapped", "descriptor.length"], ["descriptor"]),
    ]
    return editor.serialise([*editor.nodes, *tail])
