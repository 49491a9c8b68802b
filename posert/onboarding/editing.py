"""Changing a model's objects without training. The graphs stay as they are, and so do their engines."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from msgspec import structs

from posert.errors import InputError
from posert.model.manifest import Entry
from posert.model.model import Known, Model
from posert.onboarding.codebook_crops import SPACING_DEG, build_codebook
from posert.onboarding.training_object import Subject
from posert.runtime.pipeline import open_network


def add_objects(model: Model, subjects: Sequence[Subject], *, upright: bool = False) -> Model:
    """Return the model with a codebook for each subject."""
    _check_family(model)
    if taken := [subject.label for subject in subjects if subject.label in model.labels]:
        raise InputError(f"The model already has {', '.join(taken)}. Remove it first, or use --mesh LABEL=FILE.")
    settings, added = model.settings, []
    with closing(open_network(model, "pose", "cpu", "auto").runner) as network:
        for subject in subjects:
            crops = subject.posed_crops(settings.crop_px, upright=upright, rgbd=settings.rgbd, spacing_deg=SPACING_DEG)
            entry = Entry(subject.label, symmetry=subject.symmetry, score_weights=settings.added_score_weights)
            added.append(Known(entry, build_codebook(network, crops), *subject.shape()))
    if any(subject.mesh is None for subject in subjects):  # their codebooks hold no view upside down
        settings = structs.replace(settings, second_look=None)
    return replace(model, settings=settings, objects=(*model.objects, *added))


def remove_objects(model: Model, labels: Sequence[str]) -> Model:
    """Return the model without some objects."""
    _check_family(model)
    if unknown := [label for label in labels if label not in model.labels]:
        raise InputError(f"The model has no {', '.join(unknown)}. It has {', '.join(model.labels)}.")
    kept = tuple(known for known in model.objects if known.entry.label not in labels)
    if not kept:
        raise InputError("That would leave the model with no objects. Add the new ones first.")
    return replace(model, objects=kept)


def _check_family(model: Model) -> None:
    if model.settings.family != "descriptor":
        raise InputError("A viewpoint model has no codebook. Its categories change only by training.")
