"""Changing a model's objects without training. The graphs stay as they are, and so do their engines."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from msgspec import structs

from posert.errors import InputError
from posert.model.manifest import ObjectSpec
from posert.model.model import Model, ObjectModel
from posert.onboarding.codebook_crops import SPACING_DEG, build_codebook
from posert.onboarding.training_object import TrainingObject
from posert.runtime.pipeline import open_network


def add_objects(model: Model, training_objects: Sequence[TrainingObject], *, upright: bool = False) -> Model:
    """Return the model with a codebook for each subject."""
    _check_family(model)
    if taken := [
        training_object.label for training_object in training_objects if training_object.label in model.labels
    ]:
        raise InputError(f"The model already has {', '.join(taken)}. Remove it first, or use --mesh LABEL=FILE.")
    settings, added = model.settings, []
    with closing(open_network(model, "pose", "cpu", "auto").runner) as network:
        for training_object in training_objects:
            crops = training_object.posed_crops(
                settings.crop_px, upright=upright, rgbd=settings.rgbd, spacing_deg=SPACING_DEG
            )
            spec = ObjectSpec(
                training_object.label, symmetry=training_object.symmetry, score_weights=settings.added_score_weights
            )
            added.append(ObjectModel(spec, build_codebook(network, crops), *training_object.shape()))
    if any(
        training_object.mesh is None for training_object in training_objects
    ):  # their codebooks hold no view upside down
        settings = structs.replace(settings, second_look=None)
    return replace(model, settings=settings, objects=(*model.objects, *added))


def remove_objects(model: Model, labels: Sequence[str]) -> Model:
    """Return the model without some objects."""
    _check_family(model)
    if unknown := [label for label in labels if label not in model.labels]:
        raise InputError(f"The model has no {', '.join(unknown)}. It has {', '.join(model.labels)}.")
    kept = tuple(obj for obj in model.objects if obj.spec.label not in labels)
    if not kept:
        raise InputError("That would leave the model with no objects. Add the new ones first.")
    return replace(model, objects=kept)


def _check_family(model: Model) -> None:
    if model.settings.family != "descriptor":
        raise InputError("A viewpoint model has no codebook. Its categories change only by training.")
