"""A data set has its own names for objects, and its own origins."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from posert.arrays import Array
from posert.data.bop import BopObject, read_bop_objects
from posert.data.sample import Sample
from posert.errors import InputError
from posert.geometry import rotations
from posert.model.model import Model

_SAME_BOUNDS, _SAME_SIZE = 0.01, 0.015  # of the diameter

_log = logging.getLogger(__name__)


class Match(NamedTuple):
    """A data set's object, in a model's terms."""

    label: str
    shift_m: Array | None = None
    """What is added to the model's mesh to give the data set's; None to work that out from their bounds."""
    described: BopObject | None = None


def match_objects(model: Model, data: Path, stated: Mapping[str, Match] | None = None) -> dict[str, Match]:
    """Return a match by each of the data set's names: the stated one, the same label, or the one mesh of that size."""
    matches, described = dict(stated or {}), read_bop_objects(data) if data.is_dir() else {}
    if unknown := [match.label for match in matches.values() if match.label not in model.labels]:
        raise InputError(f"--map names {', '.join(unknown)}, but the model knows {', '.join(model.labels)}.")
    bounds_m = {obj.spec.label: obj.shape.bounds_m for obj in model.objects if obj.shape}
    free = {label: bounds for label, bounds in bounds_m.items() if all(label != m.label for m in matches.values())}
    for name, theirs in described.items():
        same = [
            label
            for label, ours in free.items()
            if np.abs(ours - theirs.bounds_m).max() < _SAME_BOUNDS * theirs.diameter_m
        ]
        alike = (
            [name]
            if name in model.labels
            else same or [label for label, ours in free.items() if _is_same_size(ours, theirs)]
        )
        if name not in matches and len(alike) != 1:
            continue
        label, shift_m, _ = matches.get(name) or Match(alike[0])
        if shift_m is None and label in bounds_m and _is_same_size(bounds_m[label], theirs):
            shift_m = (theirs.bounds_m - bounds_m[label]).mean(0)
            shift_m = shift_m * (np.abs(shift_m).max() > _SAME_BOUNDS * theirs.diameter_m)
        matches[name] = Match(label, shift_m, theirs)
    return matches


def _is_same_size(bounds_m: Array, theirs: BopObject) -> bool:
    return bool(np.abs(np.ptp(bounds_m - theirs.bounds_m, axis=0)).max() < _SAME_SIZE * theirs.diameter_m)


def relabel(samples: list[Sample], matches: Mapping[str, Match]) -> list[Sample]:
    """Give samples the model's labels, and the translations of the model's origins."""
    for name in sorted({sample.label for sample in samples} & matches.keys()):
        if (shift_m := matches[name].shift_m) is not None and shift_m.any():
            _log.info("%s is %s, moved by %.1f, %.1f, %.1f mm", name, matches[name].label, *shift_m * 1000)
    return [_relabelled(sample, matches[sample.label]) if sample.label in matches else sample for sample in samples]


def _relabelled(sample: Sample, match: Match) -> Sample:
    translation_m = sample.translation_m
    if translation_m is not None and sample.quaternion_xyzw is not None and match.shift_m is not None:
        translation_m = translation_m + rotations.to_matrix(sample.quaternion_xyzw) @ match.shift_m
    return replace(
        sample, label=match.label, translation_m=translation_m, columns={**sample.columns, "label": match.label}
    )
