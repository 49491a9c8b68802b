"""The viewpoint family: the graph has already chosen the category and decoded its angles."""

from collections.abc import Mapping, Sequence

import numpy as np

from posert.arrays import Array, Network, logit, sigmoid
from posert.geometry import rotations
from posert.model.model import ObjectModel
from posert.runtime.predict.predictions import Predictions

CLOSE_DEG = 30.0


class ViewpointDecoder:
    """Turns azimuth, elevation and in-plane angles into rotations."""

    def __init__(self, objects: Sequence[ObjectModel], network: Network) -> None:
        self._network, self._count = network, len(objects)
        self._score_weights = np.array([obj.spec.score_weights[:2] for obj in objects])

    def __call__(self, crops: Array, objects: Array | None) -> Predictions:
        asked = np.full(len(crops), -1, np.int32) if objects is None else objects
        return self.read(self._network(crops, asked), asked)

    def read(self, outputs: Mapping[str, Array], objects: Array | None) -> Predictions:
        asked = np.full(len(outputs["angles"]), -1) if objects is None else objects
        chances = outputs["categories"][:, : self._count]  # a further column is "none of them"
        found = np.where(asked < 0, chances.argmax(1), asked)
        odds = (score_features(outputs) * self._score_weights[found]).sum(1)
        scores = sigmoid(odds) * np.where(asked < 0, chances.max(1), 1)
        presence = np.log(chances.sum(1) + 1e-6) - np.log(np.maximum(1 - chances.sum(1), 1e-6))
        return Predictions(found, rotations.from_angles(outputs["angles"]), scores, presence, None)


def score_features(outputs: Mapping[str, Array]) -> Array:
    """Return (n, 2): 1, and the log odds of the belief that lies near the chosen angles."""
    features: Array = logit(outputs["certainty"].reshape(-1, 1), 1e-3) * [0, 1] + [1, 0]
    return features
