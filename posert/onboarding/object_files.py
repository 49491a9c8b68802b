"""Reading the meshes, photographs and symmetries that objects are given as."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from posert.arrays import Array
from posert.data.datasets import read_dataset
from posert.data.sample import is_held_out, select
from posert.errors import InputError
from posert.geometry.symmetry import Symmetry
from posert.onboarding.training_object import TrainingObject

if TYPE_CHECKING:
    from posert.render.mesh import Mesh


_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sources:
    """Where objects come from. Each mesh, symmetry and colour may have `LABEL=` before it."""

    meshes: Sequence[str] = ()
    data: Sequence[Path] = ()
    units: str | None = None
    symmetries: Sequence[str] = ()
    where: Sequence[str] = ()
    shape_only: bool = False
    colours: Sequence[str] = ()
    """CSS colours, for meshes that have none."""

    def read(self) -> list[TrainingObject]:
        """Load the objects. A mesh and photographs with one label are one object."""
        return list(self._objects)

    def paths(self) -> list[Path]:
        """Return the meshes and data sets that are named."""
        return [*(_labelled_path(text)[1] for text in self.meshes), *self.data]

    def bounds_m(self) -> dict[str, Array | None]:
        """Return the bounds of each object's mesh, if it has one."""
        return {each.label: each.mesh.bounds_m if each.mesh else None for each in self._objects}

    @cached_property
    def _objects(self) -> list[TrainingObject]:
        meshes = _painted(self._read_meshes(), self.colours)
        samples = select([sample for path in self.data for sample in read_dataset(path, "train")], self.where)
        labels = list(dict.fromkeys([*meshes, *(sample.label for sample in samples)]))
        if not labels:
            raise InputError("There is nothing to learn from. Pass --mesh FILE or --data CSV.")
        stated = _by_label(self.symmetries, labels, "--symmetry")
        images = dict.fromkeys(sample.image for sample in sorted(samples, key=lambda sample: sample.label))
        held_out, training_objects = frozenset(compress(images, is_held_out(len(images)))), []
        for label in labels:
            symmetry = _symmetry(stated.get(label, stated.get("")), meshes.get(label))
            photographs = tuple(sample for sample in samples if sample.label == label)
            if photographs or stated.get(label, stated.get("")) != "none":
                _log.info("%s: %d photographs, symmetry: %s", label, len(photographs), symmetry)
            training_objects.append(TrainingObject(label, symmetry, meshes.get(label), photographs, held_out))
        return training_objects

    def _read_meshes(self) -> dict[str, Mesh]:
        meshes = {}
        for text in self.meshes:
            from posert.render.mesh_files import load_object

            label, path = _labelled_path(text)
            if label in meshes or not label:
                raise InputError(f"The label {label!r} is empty or used twice. Name each mesh: --mesh LABEL={path}.")
            meshes[label] = load_object(path, self.units, shape_only=self.shape_only)
        return meshes


def _labelled_path(text: str) -> tuple[str, Path]:
    label, name = text.split("=", 1) if "=" in text and not Path(text).exists() else (Path(text).stem, text)
    return label, Path(name).expanduser()


def _by_label(texts: Sequence[str], labels: Sequence[str], option: str) -> dict[str, str]:
    """Split each `[LABEL=]VALUE`. A value for all objects is under the empty label."""
    stated = {label: value for label, _, value in (text.rpartition("=") for text in texts)}
    if unknown := stated.keys() - {"", *labels}:
        known = ", ".join(labels) or "no object"
        raise InputError(f"{option} names {', '.join(sorted(unknown))}, but can apply only to {known}.")
    return stated


def _painted(meshes: dict[str, Mesh], colours: Sequence[str]) -> dict[str, Mesh]:
    stated = _by_label(colours, list(meshes), "--colour")
    plain = [label for label, mesh in meshes.items() if mesh.colours_bgr is None]
    if stated.keys() - {"", *plain} or (stated and not plain):
        raise InputError("--colour paints only a mesh that has no colour. To replace a mesh's own, add --shape-only.")
    colours_bgr, painted = {label: _colour_bgr(name) for label, name in stated.items()}, dict(meshes)
    for label in plain:
        if (bgr := colours_bgr.get(label, colours_bgr.get(""))) is not None:
            painted[label] = replace(meshes[label], colours_bgr=np.tile(bgr, (len(meshes[label].faces), 3, 1)))
            _log.info("%s: painted %s", label, stated.get(label, stated.get("")))
    return painted


def _colour_bgr(name: str) -> Array:
    from PIL import ImageColor

    try:
        rgb = ImageColor.getrgb(name.replace(" ", ""))
    except ValueError as error:
        raise InputError(f"Unknown colour {name!r}. Use a CSS name such as silver, or '#rrggbb' in quotes.") from error
    return np.clip(np.array(rgb[2::-1], np.float32) / 255, 0, 1)


def _symmetry(spec: str | None, mesh: Mesh | None) -> Symmetry:
    if spec is not None:
        return Symmetry.parse(spec, np.zeros(3) if mesh is None else mesh.centre_m)
    if mesh is None:
        return Symmetry()
    from posert.render.symmetries import find_symmetry

    return find_symmetry(mesh)
