"""pose-codebook"""

from __future__ import annotations

import logging
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from posert.cli.command import (
    EXISTING,
    HELP,
    PATH,
    ListCommand,
    check_writable,
    force_option,
    guarded,
    mesh_options,
    object_options,
    options,
    print_table,
)
from posert.cli.outputs import check_model_output, objects_of
from posert.errors import InputError
from posert.files import locked

if TYPE_CHECKING:
    from posert.cli.outputs import Objects
    from posert.model.model import Model

_log = logging.getLogger(__name__)
_output = options(click.option("-o", "--output", type=PATH, help="Write here instead of changing MODEL."), force_option)


@click.group(context_settings=HELP)
def main() -> None:
    """Change a descriptor model's objects without training.

    \b
    Example: pose-codebook add model.pose --mesh part.stl --units mm
    """


@main.command("list")
@click.argument("model", type=EXISTING, required=False)
@guarded
def list_(model: Path | None) -> None:
    """List a model's objects. With no MODEL, list the built-in one's.

    \b
    Example: pose-codebook list model.pose
    """
    from posert.model.file import load_model
    from posert.model.model import BUILT_IN

    loaded, rows = load_model(model or BUILT_IN), []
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
def add(model: Path, output: Path | None, force: bool, upright: bool, **given: Any) -> None:
    """Add objects from meshes or posed photographs. Those with no mesh need boxes from the caller.

    \b
    Example: pose-codebook add model.pose --mesh part.stl --units mm
    """
    from posert.onboarding.editing import add_objects
    from posert.onboarding.object_files import Sources

    sources = Sources(**given)
    _edit(
        model,
        output,
        lambda loaded: add_objects(loaded, sources.read(), upright=upright),
        lambda loaded: objects_of(loaded) | sources.bounds_m(),
        sources.paths(),
        force=force,
    )


@main.command(cls=ListCommand)
@click.argument("model", type=EXISTING)
@mesh_options
@_output
@guarded
def mesh(model: Path, output: Path | None, force: bool, **given: Any) -> None:
    """Give objects their meshes, to be refined against. Models of format 1 hold only a rough shape with no colour.

    \b
    Example: pose-codebook mesh drill.pose --mesh drill.ply --units mm
    """
    from posert.onboarding.editing import replace_meshes
    from posert.onboarding.object_files import Sources

    if not given["meshes"]:
        raise InputError("Name the meshes: --mesh FILE, or --mesh LABEL=FILE.")
    sources = Sources(**given, symmetries=["none"])  # each object keeps the symmetry that it has

    def change(loaded: Model) -> Model:
        return replace_meshes(loaded, sources.read())

    _edit(model, output, change, lambda loaded: objects_of(change(loaded)), sources.paths(), force=force)


@main.command()
@click.argument("model", type=EXISTING)
@click.argument("labels", nargs=-1, required=True)
@_output
@guarded
def remove(model: Path, labels: list[str], output: Path | None, force: bool) -> None:
    """Remove objects.

    \b
    Example: pose-codebook remove model.pose part
    """
    from posert.onboarding.editing import remove_objects

    def change(loaded: Model) -> Model:
        return remove_objects(loaded, labels)

    _edit(model, output, change, lambda loaded: objects_of(change(loaded)), [], force=force)


def _edit(
    path: Path,
    output: Path | None,
    change: Callable[[Model], Model],
    objects_after: Callable[[Model], Objects],
    inputs: list[Path],
    *,
    force: bool,
) -> None:
    """Apply a change under a lock, so that two edits at once both take effect."""
    from posert.model.file import load_model, save_model

    output = output or path
    check_writable(output, ".pose")
    with locked(output):
        loaded = load_model(path)
        if output.resolve() != path.resolve():
            check_model_output(output, ".pose", [path, *inputs], lambda: objects_after(loaded), force=force)
        changed = change(loaded)
        save_model(changed, output)
    _log.info("Wrote %s: %s", output, ", ".join(changed.labels))
