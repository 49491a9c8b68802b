"""Nearest-neighbour search with FAISS."""

from collections.abc import Sequence
from typing import Any, Protocol

import faiss
import numpy as np

from posert.arrays import Array
from posert.codebooks.codebook import Codebook
from posert.errors import BackendError

NEIGHBOURS = 8
_PROBES = 8


class Search(Protocol):
    """Finds codebook entries, numbered through all codebooks in order."""

    name: str

    def __call__(self, descriptors: Array, objects: Array | None) -> tuple[Array, Array]:
        """Return (n, NEIGHBOURS) cosines, best first, and their entries, or -1 where there are too few.

        `objects` (n,) confines each query to one codebook, or to none where it is -1.
        """

    def close(self) -> None:
        """Free the indexes."""


class _OneThread:
    """Keeps FAISS on the calling thread, to which the setting belongs.

    OpenMP's workers would spin on the network's cores, and a forked child would wait for them for ever.
    """

    def __enter__(self) -> None:
        self._threads = faiss.omp_get_max_threads()
        faiss.omp_set_num_threads(1)

    def __exit__(self, *_: object) -> None:
        faiss.omp_set_num_threads(self._threads)


class FaissSearch:
    """On a CPU, looks only in the cells nearest to a query, so that more objects cost little. On a GPU, exact."""

    def __init__(self, codebooks: Sequence[Codebook], *, gpu: bool = False) -> None:
        self.name = "faiss-gpu" if gpu else "faiss-cpu"
        self._codebooks = codebooks
        self._starts = np.cumsum([0, *map(len, codebooks)])
        self._resources = _gpu_resources() if gpu else None
        self._indexes: dict[int, Any] = {}
        with _OneThread():
            for scope in range(-1, len(codebooks)):
                self._indexes[scope] = self._indexes[-1] if scope == 0 and len(codebooks) == 1 else self._build(scope)

    def _build(self, scope: int) -> Any:
        members = range(len(self._codebooks)) if scope < 0 else [scope]
        size = self._codebooks[0].codes.shape[1]
        index: Any
        if self._resources is not None:
            index = faiss.IndexIDMap(faiss.index_cpu_to_gpu(self._resources, 0, faiss.IndexFlatIP(size)))
            for member in members:
                index.add_with_ids(self._codebooks[member].descriptors(), np.arange(*self._starts[member : member + 2]))
            return index
        centroids = [self._codebooks[member].centroids() for member in members]
        cells = faiss.IndexFlatIP(size)
        cells.add(np.concatenate(centroids))
        index = faiss.IndexIVFFlat(cells, size, cells.ntotal, faiss.METRIC_INNER_PRODUCT)
        index.nprobe = _PROBES
        for member, first_cell in zip(members, np.cumsum([0, *map(len, centroids)]), strict=False):
            codebook = self._codebooks[member]
            entries = np.arange(*self._starts[member : member + 2], dtype=np.int64)
            arrays = codebook.descriptors(), entries, codebook.cells.astype(np.int64) + first_cell
            index.add_core(len(codebook), *map(faiss.swig_ptr, arrays))
        return index

    def __call__(self, descriptors: Array, objects: Array | None) -> tuple[Array, Array]:
        cosines = np.empty((len(descriptors), NEIGHBOURS), np.float32)
        entries = np.empty((len(descriptors), NEIGHBOURS), np.int64)
        descriptors = np.ascontiguousarray(descriptors, np.float32)
        with _OneThread():
            start, scopes = 0, [-1] * len(descriptors) if objects is None else objects.tolist()
            for end, scope in enumerate(scopes, 1):
                if end == len(scopes) or scopes[end] != scope:
                    queries, best, found = (faiss.swig_ptr(rows[start:end]) for rows in (descriptors, cosines, entries))
                    self._indexes[scope].search_c(end - start, queries, NEIGHBOURS, best, found)
                    start = end
        return cosines, entries

    def close(self) -> None:
        self._indexes.clear()
        self._resources = None


def _gpu_resources() -> Any:
    if not hasattr(faiss, "StandardGpuResources") or not faiss.get_num_gpus():
        raise BackendError("FAISS sees no GPU. It needs faiss-gpu in place of faiss-cpu, and an NVIDIA driver.")
    resources = faiss.StandardGpuResources()
    resources.setTempMemory(64 << 20)  # the defaults take up to 1.75 GB
    resources.setPinnedMemory(0)
    return resources
