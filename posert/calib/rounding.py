"""Rounding weights so that their errors cancel on real inputs, after Frantar et al.'s GPTQ."""

from collections.abc import Sequence

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view

from posert.arrays import Array
from posert.backends.cpu import CpuRunner
from posert.graphs.editor import Editor

LEVELS = 63  # 7 bits: 255 x 63 x 2 fits the 16-bit sums of processors without VNNI
_WIDEST = 1200  # inputs to a filter; in wider ones the errors average out by themselves
_PATCHES = 8000
_INPUT_BYTES = 1_500_000
_DAMPING = 0.01

Rounded = tuple[Array, Array]
"""int8 weights, and each filter's step."""


def round_layers(graph: bytes, inputs: Sequence[Array], layers: Sequence[str]) -> dict[str, Rounded]:
    """Round the weights of some layers, named by their outputs, given typical inputs to the graph.

    Layers that share their weights get the rounding that suits the first of them.
    """
    editor, rounded = Editor(graph), {}
    nodes = {editor.producers[layer].input[1]: editor.producers[layer] for layer in reversed(layers)}.values()
    narrow = [
        node
        for node in nodes
        if node.op_type == "Conv" and np.prod(editor.constants[node.input[1]].dims[1:]) <= _WIDEST
    ]
    seen = _activations(editor, {node.input[0] for node in narrow}, inputs) if narrow else {}
    for node in nodes:
        weights = editor.array(node.input[1])
        filters = weights.reshape(len(weights), -1)
        steps = np.maximum(np.abs(filters).max(1), 1e-8) / np.float32(LEVELS)
        filters, features = filters / steps[:, None], seen.get(node.input[0])
        if features is not None and filters.shape[1] <= _WIDEST and features.shape[1] == weights.shape[1]:
            filters = _compensated(filters, _patches(features, weights.shape[2:]))
        rounded[node.input[1]] = np.rint(filters).astype(np.int8).reshape(weights.shape), steps
    return {layer: rounded[editor.producers[layer].input[1]] for layer in layers}


def _activations(editor: Editor, names: set[str], inputs: Sequence[Array]) -> dict[str, Array]:
    del editor.graph.output[:]
    editor.graph.output.extend(onnx.ValueInfoProto(name=name) for name in sorted(names))
    count = max(_INPUT_BYTES // inputs[0][0].nbytes, 1)
    return CpuRunner(editor.serialise(editor.nodes))(*(array[:count] for array in inputs))


def _patches(features: Array, kernel: tuple[int, ...]) -> Array:
    """Return (k, channels x height x width) random windows of (n, channels, h, w) features."""
    padded = np.pad(features, ((0, 0), (0, 0), *((side % 2 * (side // 2),) * 2 for side in kernel)))
    windows = sliding_window_view(padded, kernel, (2, 3))
    image, y, x = np.random.default_rng(0).integers(0, [len(windows), *windows.shape[2:4]], (_PATCHES, 3)).T
    picked: Array = windows[image, :, y, x].reshape(_PATCHES, -1)
    return picked


def _compensated(filters: Array, patches: Array) -> Array:
    """Round one input's weights at a time, and let the weights not yet rounded make up for the error."""
    gram = (patches.T @ patches).astype(float)
    gram += np.eye(len(gram)) * (_DAMPING * gram.diagonal().mean() + 1e-9)
    spread, columns = np.linalg.cholesky(np.linalg.inv(gram)), filters.T.astype(float)
    errors = np.zeros_like(columns)
    for index in range(len(columns)):
        wanted = columns[index] - spread[index, :index] @ errors[:index]
        columns[index] = np.rint(wanted).clip(-LEVELS, LEVELS)
        errors[index] = (wanted - columns[index]) / spread[index, index]
    return columns.T
