"""One object's posed descriptors."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from posert.arrays import Array
from posert.geometry.rotations import multiply, normalise
from posert.geometry.symmetry import Symmetry

_CELL_SIZE = 100
_ENTRIES_PER_MODE = 100
_SAME_MODE = np.cos(np.radians(35) / 2)


@dataclass(frozen=True, eq=False)
class Codebook:
    """Unit descriptors in 8 bits, with their rotations in 16, sorted into cells of similar ones."""

    codes: Array
    """(k, d) int8. Only each row's direction counts."""
    turns: Array
    """(k, 4) int16 quaternions, relative to the viewing ray."""
    cells: Array
    """(k,) int16, numbered from 0 without gaps."""

    @classmethod
    def of(cls, descriptors: Array, quaternions_xyzw: Array) -> Codebook:
        """Quantise and cluster (k, d) descriptors."""
        import faiss

        descriptors = np.ascontiguousarray(normalise(descriptors), np.float32)
        count = max(len(descriptors) // _CELL_SIZE, 1)
        kmeans = faiss.Kmeans(descriptors.shape[1], count, niter=12, spherical=True, seed=0, min_points_per_centroid=1)
        kmeans.train(descriptors)
        cells = np.unique(kmeans.assign(descriptors)[1], return_inverse=True)[1]
        codes = np.rint(descriptors * 127 / np.abs(descriptors).max(1, keepdims=True))
        return cls(codes.astype(np.int8), np.rint(quaternions_xyzw * 32767).astype(np.int16), cells.astype(np.int16))

    def __len__(self) -> int:
        return len(self.codes)

    def descriptors(self) -> Array:
        """Return (k, d) float32 unit vectors."""
        return normalise(self.codes.astype(np.float32))

    def quaternions_xyzw(self) -> Array:
        """Return (k, 4) float32 unit quaternions."""
        return normalise(self.turns.astype(np.float32))

    def modes(self, descriptor: Array, count: int, symmetry: Symmetry) -> Array:
        """Return up to (count, 4) rotations that match a descriptor, best first, each well apart from the others."""
        cosines = self._unit_descriptors.dot(descriptor)
        best = np.argsort(-cosines)[: _ENTRIES_PER_MODE * count]
        left, modes = normalise(self.turns[best].astype(float)), list[Array]()
        while len(left) and len(modes) < count:
            modes.append(left[0])
            left = left[np.abs(left.dot(multiply(left[0], symmetry.sampled_xyzw).T)).max(1) < _SAME_MODE]
        return np.array(modes)

    @cached_property
    def _unit_descriptors(self) -> Array:
        return self.descriptors()

    def centroids(self) -> Array:
        """Return (cells, d) float32 unit vectors."""
        order = np.argsort(self.cells, kind="stable")
        starts = np.flatnonzero(np.diff(self.cells[order], prepend=-1))
        return normalise(np.add.reduceat(self.descriptors()[order], starts) + np.float32(1e-9))
