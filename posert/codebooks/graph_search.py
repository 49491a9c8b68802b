"""Exact search as a graph, so that it can run on a GPU that has no FAISS."""

from collections.abc import Callable, Sequence

import numpy as np

from posert.arrays import Array, Network
from posert.codebooks.codebook import Codebook
from posert.codebooks.search import NEIGHBOURS
from posert.graphs.tracer import Graph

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
    graph = Graph("search")
    queries = graph.input("descriptor", np.float32, "batch", descriptors.shape[1])
    by_object = graph.constant(penalties, np.float32).take(graph.input("objects", np.int32, "batch") + 1, 0)
    by_entry = by_object.take(graph.constant(np.pad(owners + 1, (0, spare)), np.int32), 1)
    allowed = queries @ np.pad(descriptors, ((0, spare), (0, 0))).T + by_entry
    count = graph.constant([NEIGHBOURS], np.int64)
    _, best_blocks = graph.node("TopK", [allowed.reshape(blocks, _BLOCK).reduce("Max", 2), count], 2)
    candidates = (best_blocks[:, :, None] * _BLOCK + np.arange(_BLOCK)[None, None]).reshape(NEIGHBOURS * _BLOCK)
    cosines, places = graph.node("TopK", [allowed.take_along(candidates, 1), count], 2)
    entries = candidates.take_along(places, 1).where(cosines > 1 - _ELSEWHERE + 0.5, -1)
    return graph.serialise(cosines=cosines, entries=entries)


class GraphSearch:
    """Keeps the codebooks on the device of whichever backend `start` opens the graph on."""

    name = "graph"

    def __init__(self, codebooks: Sequence[Codebook], start: Callable[[bytes, list[Array]], Network]) -> None:
        self.network = start(search_graph(codebooks), [codebooks[0].descriptors()[:1], np.array([-1], np.int32)])

    def __call__(self, descriptors: Array, objects: Array | None) -> tuple[Array, Array]:
        asked = np.full(len(descriptors), -1, np.int32) if objects is None else objects
        outputs = self.network(descriptors, asked)
        return outputs["cosines"], outputs["entries"]

    def close(self) -> None:
        """The network belongs to whoever started it."""
