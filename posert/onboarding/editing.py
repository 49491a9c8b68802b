"""Changing a model's objects without training. The graphs stay as they are, and so do their engines."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np
from msgspec import structs

from posert.errors import InputError
from posert.model.file import load_model
from posert.model.manifest import ObjectSpec
from posert.model.model import BUILT_IN, Model, ObjectModel
from posert.onboarding.codebook_crops import SPACING_DEG, build_codebook
from posert.onboarding.training_object import TrainingObject
from posert.runtime.startup import open_network

_SAME_BOUNDS = 0.1  # of the longest side


def add_objects(model: Model, given: Sequence[TrainingObject], *, upright: bool = False) -> Model:
    """Return the model with a codebook, and a shape if there is a mesh, for each new object."""
    _check_family(model)
    if taken := [each.label for each in given if each.label in model.labels]:
        raise InputError(f"The model already has {', '.join(taken)}. Remove it first, or use --mesh LABEL=FILE.")
    settings, added = model.settings, []
    with closing(open_network(model, "pose", "cpu", "auto").runner) as network:
        for each in given:
            shape = each.shape()
            crops = each.posed_crops(
                settings.crop_px, upright=upright, rgbd=settings.rgbd, spacing_deg=SPACING_DEG, shape=shape
            )
            spec = ObjectSpec(each.label, symmetry=each.symmetry, score_weights=settings.added_score_weights)
            added.append(ObjectModel(spec, build_codebook(network, crops), shape))
    return replace(model, objects=(*model.objects, *added))


def untrained_model(given: Sequence[TrainingObject], *, upright: bool = False) -> Model:
    """Return a model of new objects that borrows the built-in model's pose network, and has no detector network."""
    lender = load_model(BUILT_IN)
    settings = structs.replace(
        lender.settings,
        detector_wh=None,
        about=f"Made with no training. Its network is the built-in model's, trained on {lender.settings.about}",
        verdicts=tuple(report for report in lender.settings.verdicts if report.network == "pose"),
    )
    graphs = {key: graph for key, graph in lender.graphs.items() if key[0] == "pose"}
    return add_objects(Model(settings, (), graphs), given, upright=upright)


def replace_meshes(model: Model, given: Sequence[TrainingObject]) -> Model:
    """Return the model with new shapes for some of its objects. A mesh must be in the frame of the old one."""
    _check_family(model)
    _check_labels(model, [each.label for each in given], " Name each mesh: --mesh LABEL=FILE.")
    objects, shapes = [], {each.label: each.shape() for each in given}
    for obj in model.objects:
        shape = shapes.get(obj.spec.label) or obj.shape
        if shape and obj.shape:
            old_m, apart_m = obj.shape.bounds_m, np.abs(shape.bounds_m - obj.shape.bounds_m).max()
            if apart_m > _SAME_BOUNDS * np.ptp(old_m, axis=0).max():
                raise InputError(
                    f"The mesh for {obj.spec.label} has the bounds {np.round(shape.bounds_m, 3).tolist()} m, and the "
                    f"model's has {np.round(old_m, 3).tolist()}. Pass the mesh that it was made from, with its --units."
                )
        objects.append(replace(obj, shape=shape))
    return replace(model, objects=tuple(objects))


def remove_objects(model: Model, labels: Sequence[str]) -> Model:
    """Return the model without some objects."""
    _check_family(model)
    _check_labels(model, labels)
    kept = tuple(obj for obj in model.objects if obj.spec.label not in labels)
    if not kept:
        raise InputError("That would leave the model with no objects. Add the new ones first.")
    return replace(model, objects=kept)


def _check_labels(model: Model, labels: Sequence[str], cure: str = "") -> None:
    if unknown := [label for label in labels if label not in model.labels]:
        raise InputError(f"The model has no {', '.join(unknown)}. It has {', '.join(model.labels)}.{cure}")


def _check_family(model: Model) -> None:
    if model.settings.family != "descriptor":
        raise InputError(f"A {model.settings.family} model has no codebook, and changes only by training.")
