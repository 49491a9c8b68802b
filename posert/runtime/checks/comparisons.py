"""Decoding two sets of a network's outputs, to compare them in degrees and in overlap."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from posert.backends import self_check
from posert.backends.self_check import Comparison, Detections, Outputs
from posert.codebooks.search import FaissSearch
from posert.model.model import Model
from posert.runtime.predict.descriptor import DescriptorDecoder
from posert.runtime.predict.predictions import Predictions
from posert.runtime.predict.viewpoint import ViewpointDecoder


def comparison_for(model: Model, network: str) -> Comparison:
    """Return the comparison for one of a model's networks. The refiner chooses nothing, so its numbers are compared."""
    if network == "pose":
        search = cache(lambda: FaissSearch([obj.codebook for obj in model.objects if obj.codebook]))
        return partial(_compare_poses, model, search)
    return comparing_detections(_own_detections) if network == "detector" else self_check.compare_values


def comparing_detections(decode: Callable[[Outputs], Detections]) -> Comparison:
    """Return the comparison for any detector, given how to decode one picture's outputs."""
    return partial(self_check.compare_detections, decode)


def _own_detections(outputs: Outputs) -> Detections:
    return outputs["boxes"][0], outputs["classes"][0], outputs["scores"][0]


def _compare_poses(
    model: Model, search: Callable[[], FaissSearch], found: Outputs, expected: Outputs, precision: str
) -> str:
    def decode(outputs: Outputs) -> Predictions:
        rows = next(iter(outputs.values()))  # in place of the crops, of which only the number matters
        if model.settings.family == "viewpoint":
            return ViewpointDecoder(model.objects, lambda *_: outputs)(rows, None)
        return DescriptorDecoder(model.objects, lambda *_: outputs, search())(rows, None)

    # These two follow from an argmax, so where the network can only guess, a rounding error may change them wholly.
    chosen = ("angles", "certainty") if model.settings.family == "viewpoint" else ()
    values = self_check.compare_values(found, expected, precision, chosen)
    ours, reference = decode(found), decode(expected)
    apart_deg = np.full(len(reference.objects), 180.0)
    for index in np.unique(reference.objects):
        rows = (reference.objects == index) & (ours.objects == index)
        symmetry = model.objects[index].spec.symmetry
        apart_deg[rows] = symmetry.angle_deg(ours.quaternions_xyzw[rows], reference.quaternions_xyzw[rows])
    if chosen:
        medians = [{"certainty": np.median(each["certainty"])[None]} for each in (found, expected)]
        self_check.compare_values(medians[0], medians[1], precision)
    return f"{self_check.compare_rotations(apart_deg, reference.scores, precision)}, {values}"
