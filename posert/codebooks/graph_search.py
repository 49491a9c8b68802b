"""Exact search as a graph, so that it can run on a GPU that has no FAISS."""

from collections.abc import Callable, Sequence

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from posert.arrays import Array, Network
from posert.codebooks.codebook import Codebook
from posert.codebooks.search import NEIGHBOURS
from posert.graphs.editor import IR_VERSION, OPSET

_ELSEWHERE = 4.0  # more than any difference of cosines
_BLOCK = 128


def search_graph(codebooks: Sequence[Codebook]) -> bytes:
    """Build MatMul and TopK around the codebooks.

    TopK is slow on long rows, so it picks the best blocks by their maxima, and then among their entries:
    the k best entries always lie in the k best blocks.
    """
    descriptors = np.concatenate([codebook.descriptors() for codebook in codebooks])
    owners = np.repeat(np.arange(len(codebooks)), [len(codebook) for codebook in codebooks])
    blocks = max(-(-len(owners) // _BLOCK), NEIGHBOURS)
    spare = blocks * _BLOCK - len(owners)
    penalties = np.zeros((len(codebooks) + 1, len(codebooks) + 1), np.float32) - _ELSEWHERE
    np.fill_diagonal(penalties, 0)
    penalties[0] = 0  # rows: no label, then each object; columns: the padding, then each object
    penalties[:, 0] = -_ELSEWHERE
    constants = {
        "table": np.pad(descriptors, ((0, spare), (0, 0))).T.copy(),
        "owners": np.pad(owners + 1, (0, spare)).astype(np.int32),
        "penalties": penalties,
        "one": np.array(1, np.int32),
        "in_blocks": np.array([-1, blocks, _BLOCK]),
        "last": np.array([2]),
        "k": np.array([NEIGHBOURS]),
        "block": np.array(_BLOCK),
        "within": np.arange(_BLOCK)[None, None],
        "flat": np.array([-1, NEIGHBOURS * _BLOCK]),
    }
    node = helper.make_node
    nodes = [
        node("MatMul", ["descriptors", "table"], ["all"]),
        node("Add", ["objects", "one"], ["row"]),
        node("Gather", ["penalties", "row"], ["by_object"], axis=0),
        node("Gather", ["by_object", "owners"], ["by_entry"], axis=1),
        node("Add", ["all", "by_entry"], ["allowed"]),
        node("Reshape", ["allowed", "in_blocks"], ["blocked"]),
        node("ReduceMax", ["blocked", "last"], ["maxima"], keepdims=0),
        node("TopK", ["maxima", "k"], ["best_maxima", "best_blocks"]),
        node("Mul", ["best_blocks", "block"], ["starts"]),
        node("Unsqueeze", ["starts", "last"], ["start_column"]),
        node("Add", ["start_column", "within"], ["spread"]),
        node("Reshape", ["spread", "flat"], ["candidates"]),
        node("GatherElements", ["allowed", "candidates"], ["shortlist"], axis=1),
        node("TopK", ["shortlist", "k"], ["cosines", "places"]),
        node("GatherElements", ["candidates", "places"], ["entries"], axis=1),
    ]
    value = helper.make_tensor_value_info
    graph = helper.make_graph(
        nodes,
        "search",
        [
            value("descriptors", TensorProto.FLOAT, ["batch", descriptors.shape[1]]),
            value("objects", TensorProto.INT32, ["batch"]),
        ],
        [
            value("cosines", TensorProto.FLOAT, ["batch", NEIGHBOURS]),
            value("entries", TensorProto.INT64, ["batch", NEIGHBOURS]),
        ],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
    return bytes(model.SerializeToString())


class GraphSearch:
    """Keeps the codebooks on the device of whichever backend `start` opens the graph on."""

    name = "graph"

    def __init__(self, codebooks: Sequence[Codebook], start: Callable[[bytes, list[Array]], Network]) -> None:
        self._network = start(search_graph(codebooks), [codebooks[0].descriptors()[:1], np.array([-1], np.int32)])

    def __call__(self, descriptors: Array, objects: Array | None) -> tuple[Array, Array]:
        outputs = self._network(descriptors, np.full(len(descriptors), -1, np.int32) if objects is None else objects)
        return outputs["cosines"], np.where(outputs["cosines"] > 1 - _ELSEWHERE + 0.5, outputs["entries"], -1)

    def close(self) -> None:
        """The network belongs to whoever started it."""
