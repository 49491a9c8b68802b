"""The descriptor family: encode, search, refine."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from posert.arrays import Array, Network, inner, sigmoid
from posert.codebooks.neighbours import Equivalents, blend_neighbours, blend_regression, neighbour_weights
from posert.codebooks.search import Search
from posert.model.manifest import SCORE_FEATURES
from posert.model.model import ObjectModel
from posert.runtime.predict.predictions import Predictions

CODEBOOK_FEATURES = 3
"""The leading score features that need no trained head."""


class Match(NamedTuple):
    """A search's result, before it is scored."""

    objects: Array
    retrieved_xyzw: Array
    refined_xyzw: Array
    features: Array
    """(n, SCORE_FEATURES): 1, best cosine, share of neighbours that agree, then the network's own opinions."""
    presence: Array


class DescriptorDecoder:
    """Finds each crop's object and rotation in the codebooks."""

    def __init__(
        self, objects: Sequence[ObjectModel], network: Network, search: Search, *, refined: bool = True
    ) -> None:
        specs, codebooks = [obj.spec for obj in objects], [obj.codebook for obj in objects if obj.codebook]
        self._network, self._search, self._refined = network, search, refined
        self._owners = np.repeat(np.arange(len(codebooks), dtype=np.int32), [len(book) for book in codebooks])
        self._quaternions = np.concatenate([book.quaternions_xyzw() for book in codebooks])
        self._heads = np.array([spec.head or 0 for spec in specs])
        self._is_added = np.array([spec.head is None for spec in specs])
        self._any_added = bool(self._is_added.any())
        self._trust = np.array([[spec.regression_trust] for spec in specs])
        self._score_weights = np.array([spec.score_weights for spec in specs])
        self._equivalents = Equivalents([spec.symmetry for spec in specs])

    def __call__(self, crops: Array, objects: Array | None) -> Predictions:
        return self.read(self._network(crops), objects)

    def read(self, outputs: Mapping[str, Array], objects: Array | None) -> Predictions:
        match = self.match(outputs, objects)
        odds = inner(match.features, self._score_weights.take(match.objects, 0))[:, 0]
        presence = (
            np.where(self._is_added[match.objects], odds + 2, match.presence) if self._any_added else match.presence
        )
        quaternions = match.refined_xyzw if self._refined else match.retrieved_xyzw
        return Predictions(
            match.objects, quaternions, sigmoid(odds), presence, outputs.get("box"), outputs["descriptor"]
        )

    def match(self, outputs: Mapping[str, Array], objects: Array | None) -> Match:
        """Search for the network's descriptors, and refine with their neighbours and its regressed rotation."""
        if "entries" in outputs:  # a GPU has searched already
            cosines, entries = outputs["cosines"], outputs["entries"]
        else:
            cosines, entries = self._search(outputs["descriptor"], objects)
        owners = self._owners.take(entries)
        found, neighbours = owners[:, 0], self._quaternions.take(entries, 0).astype(float)
        rows, heads = np.arange(len(found)), self._heads.take(found)
        outer = outputs["rotation"][rows, heads].astype(float) if "rotation" in outputs else np.zeros((len(rows), 4, 4))
        neighbours = self._equivalents.align(neighbours, found, outer)
        weights = neighbour_weights(cosines.astype(float)) * (owners == owners[:, :1])
        blended, share = blend_neighbours(neighbours, weights)
        refined, agreement = blend_regression(blended, outer, self._trust.take(found, 0))
        features = np.ones((len(found), SCORE_FEATURES))
        features[:, 1], features[:, 2], features[:, 3] = cosines[:, 0], share, agreement
        presence = features[:, 0]
        if "presence" in outputs:
            presence = outputs["presence"][rows, heads]
            features[:, 4], features[:, 5] = np.minimum(presence, 3), outputs["certainty"][:, 0]
        return Match(found, neighbours[:, 0], refined, features, presence)
