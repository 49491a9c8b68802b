"""Appending our angle decoder to someone else's RGB-Net + PD-Net."""

import math

import onnx
import torch
from torch import Tensor, nn

from posert.errors import ModelError
from posert.export.tracing import to_onnx
from posert.graphs.editor import Editor
from posert.model.validation import shape_of
from posert.train.viewpoint.network import BINS, AngleDecoder, chosen_category


class _Tail(nn.Module):
    def __init__(self, categories: int) -> None:
        super().__init__()
        self.decoder, self._count = AngleDecoder(), categories

    def forward(
        self, category: Tensor, azimuth: Tensor, elevation: Tensor, theta: Tensor, classes: Tensor
    ) -> tuple[Tensor, ...]:
        classes = classes.flatten(1)
        logits = torch.stack([each.reshape(-1, self._count, BINS) for each in (azimuth, elevation, theta)], 2)
        index = chosen_category(classes, category).view(-1, 1, 1, 1).expand(-1, 1, 3, BINS)
        return *self.decoder(logits.gather(1, index).squeeze(1)), classes.softmax(1)


def giving_angles(graph: bytes, categories: int) -> bytes:
    """Decode a graph whose outputs are logits for azimuth, elevation, in-plane rotation and category, in that order."""
    editor = Editor(graph)
    shapes = {value.name: shape_of(value)[1:] for value in editor.graph.output}
    if [math.prod(shape) for shape in shapes.values()] != [categories * BINS] * 3 + [categories]:
        raise ModelError(
            f"its outputs have shapes {list(shapes.values())}. For {categories} labels they must be azimuth, elevation "
            f"and in-plane logits, each ({categories}, {BINS}), and then ({categories},) category logits"
        )
    inputs = torch.zeros(2, dtype=torch.int32), *(torch.zeros(2, *shape) for shape in shapes.values())
    tail = to_onnx(
        _Tail(categories).eval(),
        inputs,
        input_names=["category", *shapes],
        output_names=["angles", "certainty", "categories"],
        dynamic_shapes=[{0: torch.export.Dim("batch")}] * len(inputs),
    ).graph
    for tensor in tail.initializer:
        editor.constant(tensor.name, onnx.numpy_helper.to_array(tensor))
    editor.graph.input.append(tail.input[0])
    del editor.graph.output[:]
    editor.graph.output.extend(tail.output)
    return editor.serialise([*editor.nodes, *tail.node])
