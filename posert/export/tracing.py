"""PyTorch to ONNX."""

import logging
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from posert.arrays import Array
from posert.graphs.editor import IR_VERSION, OPSET, Editor
from posert.graphs.repairs import within_tensorrt_rules


class _FromBytes(nn.Module):
    """Takes (n, h, w, channels) uint8, so that little crosses the bus."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor, category: Tensor | None = None) -> tuple[Tensor, ...]:
        return tuple(self.named(images, category).values())

    def named(self, images: Tensor, category: Tensor | None = None) -> dict[str, Tensor]:
        # TensorRT accepts uint8 only as an input, so the cast comes before the transpose.
        outputs: dict[str, Tensor] = self.network(
            images.float().permute(0, 3, 1, 2), *([] if category is None else [category])
        )
        return outputs


def trace(network: nn.Module, examples: Sequence[Array], bits: int = 11) -> bytes:
    """Export one of our networks, dynamic in its batch only, with that many significant bits in its large weights."""
    wrapped = _FromBytes(network).eval()
    inputs = tuple(torch.from_numpy(np.repeat(array[:1], 2, 0)) for array in examples)
    with torch.no_grad():
        outputs = list(wrapped.named(*inputs))
    batch = torch.export.Dim("batch")
    names = ["images", "category"][: len(inputs)]
    graph = to_onnx(wrapped, inputs, input_names=names, output_names=outputs, dynamic_shapes=[{0: batch}] * len(inputs))
    return _with_short_weights(within_tensorrt_rules(graph.SerializeToString()), bits)


def to_onnx(program: Any, inputs: tuple[Tensor, ...], **options: Any) -> onnx.ModelProto:
    """Run PyTorch's exporter, without its chatter and without the source paths that it notes on each node."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    logging.getLogger("onnxscript").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        exported: Any = torch.onnx.export(program, inputs, opset_version=OPSET, dynamo=True, verbose=False, **options)
    model: onnx.ModelProto = exported.model_proto
    model.ir_version = IR_VERSION
    for part in (*model.graph.node, *model.graph.input, *model.graph.output, *model.graph.initializer):
        del part.metadata_props[:]
    return model


def _with_short_weights(graph: bytes, bits: int) -> bytes:
    """Round large weight tensors, so that they compress. FP16's 11 bits make the zip a third smaller."""
    editor, step = Editor(graph), 1 << (24 - bits)
    for name, tensor in list(editor.constants.items()):
        if tensor.data_type == onnx.TensorProto.FLOAT and name.endswith("weight") and np.prod(tensor.dims) > 10_000:
            editor.constant(name, ((editor.array(name).view(np.uint32) + step // 2) // step * step).view(np.float32))
    return editor.serialise(editor.nodes)
