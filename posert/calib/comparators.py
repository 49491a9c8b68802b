"""Measuring how far a variant of a network moves its answers."""

from typing import NamedTuple, Protocol

import numpy as np

from posert.arrays import Array, Network
from posert.calib.samples import Samples
from posert.codebooks.search import FaissSearch
from posert.geometry import boxes
from posert.model.model import Model
from posert.runtime.detect.detector import CANDIDATE_SCORE
from posert.runtime.predict.descriptor import DescriptorFamily
from posert.runtime.predict.predictions import Answers
from posert.runtime.predict.viewpoint import ViewpointFamily

# Independent errors add in squares: 1.3 degrees raises an error of 3 by under 0.3.
MOST_MEDIAN_DEG, MOST_P95_DEG, MOST_CHANGED, MOST_WORSE_DEG = 1.3, 5.0, 0.02, 0.5
_SURE, _FEWEST_SURE = 0.5, 8


class Change(NamedTuple):
    """A variant against the reference."""

    median_deg: float | None
    p95_deg: float | None
    changed: float
    faults: list[str]
    """The limits that it breaks."""
    note: str = ""


class Judge(Protocol):
    """Holds a reference network's answers on some samples."""

    inputs: list[Array]
    evidence: int
    """How many answers the reference is sure of. Only those count: a guess may flip for no reason."""

    def __call__(self, network: Network) -> Change:
        """Compare a variant with the reference."""


def judge_for(model: Model, name: str, samples: Samples, reference: Network, *, everything: bool = False) -> Judge:
    """Return the judge for one of a model's networks. With `everything`, unsure answers count too."""
    least = 0.0 if everything else _SURE
    return _DetectorJudge(samples, reference) if name == "detector" else _PoseJudge(model, samples, reference, least)


def too_little_evidence(judge: Judge) -> str | None:
    """Say so if the samples cannot show that a variant is safe."""
    if judge.evidence >= _FEWEST_SURE:
        return None
    return f"FP32 is sure of only {judge.evidence} objects in the held-out samples, and {_FEWEST_SURE} are needed"


class _PoseJudge:
    def __init__(self, model: Model, samples: Samples, reference: Network, least_score: float) -> None:
        self._model, self._samples = model, samples
        codebooks = [known.codebook for known in model.objects if known.codebook]
        self._search = FaissSearch(codebooks) if codebooks else None
        self.inputs = model.inputs("pose", samples.images)
        self._reference = self._answer(reference)
        self._sure = self._reference.scores >= least_score
        self.evidence = int(self._sure.sum())

    def _answer(self, network: Network) -> Answers:
        objects = self._model.objects
        family = DescriptorFamily(objects, network, self._search) if self._search else ViewpointFamily(objects, network)
        return family(self._samples.images, None)

    def _apart_deg(self, answers: Answers, objects: Array, quaternions_xyzw: Array) -> Array:
        angles = np.full(len(objects), 180.0)
        for index in np.unique(objects):
            rows = (objects == index) & (answers.objects == index)
            symmetry = self._model.objects[index].entry.symmetry
            angles[rows] = symmetry.angle_deg(answers.quaternions_xyzw[rows], quaternions_xyzw[rows])
        return np.where(np.isnan(angles), 180.0, angles)

    def __call__(self, network: Network) -> Change:
        answers, reference, truth = self._answer(network), self._reference, self._samples
        sure = self._sure if self._sure.any() else ~self._sure
        moved = self._apart_deg(answers, reference.objects, reference.quaternions_xyzw)[sure]
        median, p95 = np.percentile(moved, [50, 95]).tolist()
        changed = float((answers.objects != reference.objects)[sure].mean())
        faults = [f"median change {median:.1f} deg"] * (median > MOST_MEDIAN_DEG)
        faults += [f"95th percentile {p95:.1f} deg"] * (p95 > MOST_P95_DEG)
        faults += [f"{changed:.0%} of labels changed"] * (changed > MOST_CHANGED)
        note = ""
        if truth.objects is not None and truth.quaternions_xyzw is not None:
            before, after = (
                self._apart_deg(each, truth.objects, truth.quaternions_xyzw) for each in (reference, answers)
            )
            note = f"true error {np.median(before):.2f} -> {np.median(after):.2f} deg"
            faults += [note] * bool((np.minimum(after, 30) - np.minimum(before, 30)).mean() > MOST_WORSE_DEG)
        return Change(median, p95, changed, faults, note)


class _DetectorJudge:
    def __init__(self, samples: Samples, reference: Network) -> None:
        self.inputs = [samples.images]
        self._reference = reference(samples.images)
        self.evidence = int((self._reference["scores"] > _SURE).sum())

    def __call__(self, network: Network) -> Change:
        found, wrong = network(*self.inputs), 0
        for ours, theirs in ((self._reference, found), (found, self._reference)):
            for frame in range(len(self.inputs[0])):
                sure, offered = ours["scores"][frame] > _SURE, theirs["scores"][frame] > CANDIDATE_SCORE
                same = boxes.iou(ours["boxes"][frame, sure], theirs["boxes"][frame, offered]) > 0.6
                same &= ours["classes"][frame, sure, None] == theirs["classes"][frame, offered]
                wrong += int((~same.any(1)).sum())
        changed = wrong / max(self.evidence, 1)
        return Change(None, None, changed, [f"{changed:.0%} of detections lost or gained"] * (changed > MOST_CHANGED))
