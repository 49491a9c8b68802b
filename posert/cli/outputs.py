"""Which existing models a command may replace: those of the same objects, and no input."""

from __future__ import annotations

import zipfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from posert.cli.command import check_writable
from posert.errors import ModelError
from posert.files import check_output

if TYPE_CHECKING:
    from posert.arrays import Array
    from posert.model.model import Model

    Objects = Mapping[str, Array | None]
    """The bounds of each label's mesh, if it has one."""

_SAME_BOUNDS = 0.05  # of the longest side; a new scan of one object is closer than this


def check_model_output(
    path: Path, suffix: str, inputs: Iterable[Path | None], objects: Callable[[], Objects], *, force: bool
) -> None:
    """Refuse a `.pt` or `.pose` output before any work. `objects` is called only if there is a model to compare."""
    check_writable(path, suffix)
    check_output(path, inputs, is_same_job=lambda earlier: _holds(earlier, objects), force=force)


def stored_model(path: Path) -> Model:
    """Read a `.pose` file, or all but the networks of a checkpoint."""
    if path.suffix.lower() == ".pose":
        from posert.model.file import load_model

        return load_model(path)
    from posert.train.checkpoint import load_checkpoint

    return load_checkpoint(path).model


def objects_of(model: Model) -> dict[str, Array | None]:
    """Return what tells a model's objects from others."""
    return {obj.spec.label: obj.bounds_m for obj in model.objects}


def _holds(path: Path, objects: Callable[[], Objects]) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    try:
        old = objects_of(stored_model(path))
    except ModelError:
        return False
    new = objects()
    return old.keys() == new.keys() and all(_are_alike(old[label], new[label]) for label in old)


def _are_alike(a_m: Array | None, b_m: Array | None) -> bool:
    """Labels alone are not enough, since many scans are named `textured.obj`."""
    if a_m is None or b_m is None:
        return a_m is b_m
    return bool(abs(a_m - b_m).max() <= _SAME_BOUNDS * (a_m[1] - a_m[0]).max())
