"""Measuring how far a variant of a network moves its answers."""

from typing import Protocol

import numpy as np

from posert.arrays import Array, Network
from posert.calib.deviation import MOST_CHANGED, Deviation
from posert.calib.refiner_comparator import RefinerComparator
from posert.calib.samples import Samples
from posert.codebooks.search import FaissSearch
from posert.geometry import boxes
from posert.model.model import Model
from posert.runtime.detect.detector import CANDIDATE_SCORE
from posert.runtime.predict.descriptor import DescriptorDecoder
from posert.runtime.predict.predictions import Predictions
from posert.runtime.predict.viewpoint import ViewpointDecoder

# Independent errors add in squares: 1.3 degrees raises an error of 3 by under 0.3.
MOST_MEDIAN_DEG, MOST_P95_DEG, MOST_WORSE_DEG = 1.3, 5.0, 0.5
_SURE, _FEWEST_SURE = 0.5, 8


class Comparator(Protocol):
    """Holds a reference network's answers on some samples."""

    inputs: list[Array]
    evidence: int
    """How many answers the reference is sure of. Only those count: a guess may flip for no reason."""

    def __call__(self, network: Network) -> Deviation:
        """Compare a variant with the reference."""


def comparator_for(
    model: Model, name: str, samples: Samples, reference: Network, *, everything: bool = False
) -> Comparator:
    """Return the comparator for one of a model's networks. With `everything`, unsure answers count too."""
    if name == "refiner":
        return RefinerComparator(samples.images, reference, everything=everything)
    if name == "detector":
        return _DetectorComparator(samples, reference)
    return _PoseComparator(model, samples, reference, 0.0 if everything else _SURE)


def too_little_evidence(comparator: Comparator) -> str | None:
    """Say so if the samples cannot show that a variant is safe."""
    if comparator.evidence >= _FEWEST_SURE:
        return None
    return f"FP32 is sure of only {comparator.evidence} objects in the held-out samples, and {_FEWEST_SURE} are needed"


class _PoseComparator:
    def __init__(self, model: Model, samples: Samples, reference: Network, least_score: float) -> None:
        self._model, self._samples = model, samples
        codebooks = [obj.codebook for obj in model.objects if obj.codebook]
        self._search = FaissSearch(codebooks) if codebooks else None
        self.inputs = model.inputs("pose", samples.images)
        self._reference = self._predict(reference)
        self._sure = self._reference.scores >= least_score
        self.evidence = int(self._sure.sum())

    def _predict(self, network: Network) -> Predictions:
        objects = self._model.objects
        decoder = (
            DescriptorDecoder(objects, network, self._search) if self._search else ViewpointDecoder(objects, network)
        )
        return decoder(self._samples.images, None)

    def _apart_deg(self, predictions: Predictions, objects: Array, quaternions_xyzw: Array) -> Array:
        angles = np.full(len(objects), 180.0)
        for index in np.unique(objects):
            rows = (objects == index) & (predictions.objects == index)
            symmetry = self._model.objects[index].spec.symmetry
            angles[rows] = symmetry.angle_deg(predictions.quaternions_xyzw[rows], quaternions_xyzw[rows])
        return np.where(np.isnan(angles), 180.0, angles)

    def __call__(self, network: Network) -> Deviation:
        predictions, reference, truth = self._predict(network), self._reference, self._samples
        sure = self._sure if self._sure.any() else ~self._sure
        moved = self._apart_deg(predictions, reference.objects, reference.quaternions_xyzw)[sure]
        median, p95 = np.percentile(moved, [50, 95]).tolist()
        changed = float((predictions.objects != reference.objects)[sure].mean())
        faults = [f"median change {median:.1f} deg"] * (median > MOST_MEDIAN_DEG)
        faults += [f"95th percentile {p95:.1f} deg"] * (p95 > MOST_P95_DEG)
        faults += [f"{changed:.0%} of labels changed"] * (changed > MOST_CHANGED)
        note = ""
        if truth.objects is not None and truth.quaternions_xyzw is not None:
            before, after = (
                self._apart_deg(each, truth.objects, truth.quaternions_xyzw) for each in (reference, predictions)
            )
            note = f"true error {np.median(before):.2f} -> {np.median(after):.2f} deg"
            faults += [note] * bool((np.minimum(after, 30) - np.minimum(before, 30)).mean() > MOST_WORSE_DEG)
        return Deviation(median, p95, changed, faults, note)


class _DetectorComparator:
    def __init__(self, samples: Samples, reference: Network) -> None:
        self.inputs = [samples.images]
        self._reference = reference(samples.images)
        self.evidence = int((self._reference["scores"] > _SURE).sum())

    def __call__(self, network: Network) -> Deviation:
        found, wrong = network(*self.inputs), 0
        for ours, theirs in ((self._reference, found), (found, self._reference)):
            for frame in range(len(self.inputs[0])):
                sure, offered = ours["scores"][frame] > _SURE, theirs["scores"][frame] > CANDIDATE_SCORE
                same = boxes.iou(ours["boxes"][frame, sure], theirs["boxes"][frame, offered]) > 0.6
                same &= ours["classes"][frame, sure, None] == theirs["classes"][frame, offered]
                wrong += int((~same.any(1)).sum())
        changed = wrong / max(self.evidence, 1)
        return Deviation(
            None, None, changed, [f"{changed:.0%} of detections lost or gained"] * (changed > MOST_CHANGED)
        )
