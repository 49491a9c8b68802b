"""Reading the meshes, photographs and symmetries that objects are given as."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from posert.data.datasets import read_dataset
from posert.data.sample import select
from posert.errors import InputError
from posert.geometry.symmetry import Symmetry
from posert.onboarding.training_object import TrainingObject

if TYPE_CHECKING:
    from posert.render.mesh import Mesh


_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sources:
    """Where objects come from. A mesh is `FILE` or `LABEL=FILE`; a symmetry is `SPEC` or `LABEL=SPEC`."""

    meshes: Sequence[str] = ()
    data: Sequence[Path] = ()
    units: str | None = None
    symmetries: Sequence[str] = ()
    where: Sequence[str] = ()
    shape_only: bool = False

    def read(self) -> list[TrainingObject]:
        """Load the objects. A mesh and photographs with one label are one object."""
        meshes = self._read_meshes()
        samples = select([sample for path in self.data for sample in read_dataset(path, "train")], self.where)
        labels = list(dict.fromkeys([*meshes, *(sample.label for sample in samples)]))
        if not labels:
            raise InputError("There is nothing to learn from. Pass --mesh FILE or --data CSV.")
        stated = {label: spec for label, _, spec in (text.rpartition("=") for text in self.symmetries)}
        if unknown := stated.keys() - {"", *labels}:
            raise InputError(f"--symmetry names {', '.join(sorted(unknown))}, but the objects are {', '.join(labels)}.")
        training_objects = []
        for label in labels:
            symmetry = _symmetry(stated.get(label, stated.get("")), meshes.get(label))
            photographs = tuple(sample for sample in samples if sample.label == label)
            _log.info("%s: %d photographs, symmetry: %s", label, len(photographs), symmetry)
            training_objects.append(TrainingObject(label, symmetry, meshes.get(label), photographs))
        return training_objects

    def _read_meshes(self) -> dict[str, Mesh]:
        meshes = {}
        for text in self.meshes:
            from posert.render.mesh_files import load_object

            label, name = text.split("=", 1) if "=" in text and not Path(text).exists() else (Path(text).stem, text)
            if label in meshes or not label:
                raise InputError(f"The label {label!r} is empty or used twice. Name each mesh: --mesh LABEL={name}.")
            meshes[label] = load_object(Path(name).expanduser(), self.units, shape_only=self.shape_only)
        return meshes


def _symmetry(spec: str | None, mesh: Mesh | None) -> Symmetry:
    if spec is not None:
        return Symmetry.parse(spec, np.zeros(3) if mesh is None else mesh.centre_m)
    if mesh is None:
        return Symmetry()
    from posert.render.symmetries import find_symmetry

    return find_symmetry(mesh)
