"""pose-codebook"""

from __future__ import annotations

import logging
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from posert.cli.command import EXISTING, HELP, PATH, ListCommand, check_output, guarded, object_options, print_table

if TYPE_CHECKING:
    from posert.model.model import Model

_log = logging.getLogger(__name__)
_output = click.option("-o", "--output", type=PATH, help="Write here instead of changing MODEL.")


@click.group(context_settings=HELP)
def main() -> None:
    """Change a descriptor model's objects without training.

    \b
    Example: pose-codebook add model.pose --mesh part.stl --units mm
    """


@main.command("list")
@click.argument("model", type=EXISTING)
@guarded
def list_(model: Path) -> None:
    """List a model's objects.

    \b
    Example: pose-codebook list model.pose
    """
    from posert.model.file import load_model

    loaded, rows = load_model(model), []
    for obj in loaded.objects:
        spec, bounds = obj.spec, obj.bounds_m
        size = "-" if bounds is None else " x ".join(f"{side * 1000:.0f}" for side in bounds[1] - bounds[0])
        trained, detected = ("no" if place is None else "yes" for place in (spec.head, spec.detector_class))
        rows.append([spec.label, str(len(obj.codebook or ())), size, trained, detected, str(spec.symmetry)])
    print_table(["label", "views", "size mm", "trained", "detected", "symmetry"], rows, (0, 3, 4, 5))
    if loaded.settings.about:
        _log.info("%s", loaded.settings.about)


@main.command(cls=ListCommand)
@click.argument("model", type=EXISTING)
@object_options
@_output
@guarded
def add(model: Path, output: Path | None, upright: bool, **sources: Any) -> None:
    """Add objects from meshes or posed photographs. They need boxes from the caller.

    \b
    Example: pose-codebook add model.pose --mesh part.stl --units mm
    """
    from posert.onboarding.editing import add_objects
    from posert.onboarding.object_files import Sources

    _edit(model, output, lambda loaded: add_objects(loaded, Sources(**sources).read(), upright=upright))


@main.command()
@click.argument("model", type=EXISTING)
@click.argument("labels", nargs=-1, required=True)
@_output
@guarded
def remove(model: Path, labels: list[str], output: Path | None) -> None:
    """Remove objects.

    \b
    Example: pose-codebook remove model.pose part
    """
    from posert.onboarding.editing import remove_objects

    _edit(model, output, lambda loaded: remove_objects(loaded, labels))


def _edit(path: Path, output: Path | None, change: Callable[[Model], Model]) -> None:
    """Apply a change under a lock, so that two edits at once both take effect."""
    from posert.cache import CacheEntry
    from posert.model.file import load_model, save_model

    output = output or path
    with CacheEntry(b"", "edit", output.resolve()).locked():
        loaded = load_model(path)
        check_output(output, ".pose")
        changed = change(loaded)
        save_model(changed, output)
    _log.info("Wrote %s: %s", output, ", ".join(changed.labels))
