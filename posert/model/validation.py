"""Checks on ONNX graphs from strangers, before any runtime sees them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError, Message

from posert.errors import ModelError
from posert.limits import MAX_MODEL_BYTES
from posert.model.model import Model

_OUTPUTS = {
    "descriptor": {"descriptor"},
    "viewpoint": {"angles", "certainty", "categories"},
    "detector": {"boxes", "scores", "classes"},
    "refiner": {"offsets", "root", "visible", "fit"},
}


def parse_graph(data: bytes) -> onnx.ModelProto:
    """Parse a graph that is self-contained and uses standard operators only."""
    try:
        graph = onnx.load_model_from_string(data)
    except DecodeError as error:
        raise ModelError("it is not valid ONNX") from error
    for part in _parts(graph):
        if isinstance(part, onnx.TensorProto) and (part.external_data or part.data_location):
            raise ModelError(f"its tensor {part.name!r} refers to another file. Save the graph as a single file")
        if isinstance(part, onnx.NodeProto) and (
            part.domain not in ("", "ai.onnx") or part.op_type in ("Loop", "Scan")
        ):
            raise ModelError(
                f"it uses the operator {part.domain or 'ai.onnx'}.{part.op_type}, which posert does not run"
            )
    return graph


def read_graph(path: Path) -> onnx.ModelProto:
    """Read and check someone else's `.onnx` file."""
    try:
        if path.stat().st_size > MAX_MODEL_BYTES:
            raise ModelError(f"it is over the limit of {MAX_MODEL_BYTES:,} bytes")
        return parse_graph(path.read_bytes())
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}.") from error
    except ModelError as error:
        raise ModelError(f"Cannot use {path}: {error}.") from error


def _parts(message: Any) -> Iterator[Message]:
    """Walk every place where a tensor or a node can hide, without copying weights."""
    yield message
    for field in message.DESCRIPTOR.fields:
        if field.message_type is None or field.message_type.name == "ValueInfoProto":
            continue
        value = getattr(message, field.name)
        for child in ([value] if message.HasField(field.name) else []) if isinstance(value, Message) else value:
            yield from _parts(child)


def shape_of(value: onnx.ValueInfoProto) -> tuple[int, ...]:
    """Return a tensor's shape, with 0 where it is dynamic."""
    return tuple(dim.dim_value for dim in value.type.tensor_type.shape.dim)


def check_graphs(model: Model) -> None:
    """Check that a model's graphs are safe, and fit its manifest and codebooks."""
    for network in model.networks:
        if (network, "fp32") not in model.graphs:
            raise ModelError(f"it has no {network} graph")
    for (network, _), data in model.graphs.items():
        graph = parse_graph(data).graph
        outputs = {output.name: shape_of(output)[1:] for output in graph.output}
        kind = "detector" if network == "detector" else model.settings.family
        fits = bool(graph.input) and shape_of(graph.input[0])[1:] == model.input_shape(network)
        fits = fits and _OUTPUTS[kind] <= outputs.keys()
        for obj in model.objects if fits and network == "pose" else ():
            heads = outputs.get("rotation", outputs.get("categories")) or (0,)
            fits &= obj.spec.head < heads[0] if obj.spec.head is not None else kind == "descriptor"
            fits &= obj.codebook is None or outputs.get("descriptor") == obj.codebook.codes.shape[1:]
        if not fits:
            raise ModelError(f"its {network} graph does not match its manifest")
