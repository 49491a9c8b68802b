"""BOP data sets number their objects, and models name them."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from posert.data.bop import BopObject, read_bop_objects
from posert.data.sample import Sample
from posert.model.model import Model


def match_objects(model: Model, data: Path) -> dict[str, tuple[str, BopObject]]:
    """Return the model's label for each BOP object: the same one, or that of the one mesh with the same bounds."""
    matches = {}
    for name, described in read_bop_objects(data).items() if data.is_dir() else ():
        alike = [
            obj.spec.label
            for obj in model.objects
            if obj.bounds_m is not None
            and np.abs(obj.bounds_m - described.bounds_m).max() < 0.01 * described.diameter_m
        ]
        if name in model.labels or len(alike) == 1:
            matches[name] = name if name in model.labels else alike[0], described
    return matches


def relabel(samples: list[Sample], model: Model, data: Path) -> list[Sample]:
    """Give BOP samples the model's labels."""
    labels = {name: label for name, (label, _) in match_objects(model, data).items()}
    return [
        replace(sample, label=labels[sample.label], columns={**sample.columns, "label": labels[sample.label]})
        if sample.label in labels
        else sample
        for sample in samples
    ]
