"""pose-train"""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from posert.cli.command import (
    EXISTING,
    HELP,
    PATH,
    ListCommand,
    force_option,
    guarded,
    object_options,
    options,
    where_option,
)
from posert.cli.outputs import check_model_output
from posert.errors import InputError
from posert.files import check_output

if TYPE_CHECKING:
    from posert.cli.outputs import Objects
    from posert.train.verdict.trial import Trial

_log = logging.getLogger(__name__)

_common = options(
    click.option("-o", "--output", type=PATH, required=True, help="The .pt file to write."),
    force_option,
    click.option("--minutes", type=click.FloatRange(0, min_open=True), default=30.0, help="For the whole command."),
    click.option("--steps", type=click.IntRange(1), help="Train exactly this many steps a stage instead."),
    click.option("--seed", type=click.IntRange(0, 2**31), default=0),
    click.option("--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto"),
    click.option("--about", default="", help="Credit and terms, stored in the model."),
)
_backgrounds = click.option(
    "--backgrounds", type=EXISTING, help="A folder or labels CSV of photographs to put behind renders."
)


@click.group(context_settings=HELP)
def main() -> None:
    """Train a model. After a kill, the same command resumes.

    \b
    Example: pose-train descriptor --mesh drill.ply --units mm -o drill.pt
    """


@main.command(cls=ListCommand)
@object_options
@_common
@_backgrounds
@click.option("--rgbd", is_flag=True, help="Give the network depth too. It then needs depth_m on every frame.")
@click.option("--detector/--no-detector", default=True, help="Also train a detector.")
@click.option(
    "--start-from", type=EXISTING, help="A .pose file to take first weights from, instead of the built-in one."
)
@click.option("--keep-pose", is_flag=True, help="Keep the pose network of --start-from, and train only the detector.")
@click.option("--from-scratch", is_flag=True, help="Start from random weights.")
@click.option(
    "--generated-share", type=click.FloatRange(0.02, 0.9), default=0.15, help="Of each batch; see the manual."
)
@click.option("--width", type=click.IntRange(4, 128), default=32, help="Channels of the networks' first layers.")
@click.option("--verdict/--no-verdict", default=True, help="End by testing the model on held-out pictures.")
@guarded
def descriptor(output: Path, start_from: Path | None, from_scratch: bool, verdict: bool, **given: Any) -> None:
    """Train on particular objects, from meshes, posed photographs or both.

    \b
    Example: pose-train descriptor --mesh drill.ply --units mm -o drill.pt
    """
    started_at = time.monotonic()
    if not given["meshes"] and not given["data"]:
        raise InputError("There is nothing to learn from. Pass --mesh FILE or --data CSV.")
    from posert.model.model import BUILT_IN
    from posert.onboarding.object_files import Sources

    sources = Sources(**_take(given, Sources))
    _check_outputs(output, [*sources.paths(), given["backgrounds"], start_from], sources.bounds_m, force=given["force"])
    from posert.train.descriptor.recipe import DescriptorRecipe, train_descriptor
    from posert.train.loop import Budget

    budget = Budget(**_take(given, Budget))
    start_from = None if from_scratch else start_from or BUILT_IN
    recipe = DescriptorRecipe(sources, start_from=start_from, **given)
    if trial := train_descriptor(recipe, budget, output, started_at, judged=verdict):
        minutes = (time.monotonic() - started_at) / 60 if budget.steps else budget.minutes
        _judge(output, trial, minutes, had_backgrounds=recipe.backgrounds is not None)
    _done(output, started_at)


@main.command(cls=ListCommand)
@click.option(
    "--data", multiple=True, required=True, type=EXISTING, metavar="CSV...", help="Labels, or a PASCAL3D+ folder."
)
@click.option("--cad", type=EXISTING, help="One folder of meshes per category, +z up and the front towards -y.")
@where_option
@_common
@_backgrounds
@click.option("--preset", type=click.Choice(["tiny", "compact", "paper", "teacher"]), default="compact")
@click.option("--teacher", type=EXISTING, help="A larger model's .pt file to distil from.")
@click.option("--start-from", type=EXISTING, help="A .pose file of the same categories, to fine-tune.")
@click.option("--renders/--no-renders", default=True, help="Train on rendered pairs.")
@click.option("--photographs/--no-photographs", default=True, help="Train on the real images.")
@click.option("--rgb-net/--no-rgb-net", default=True)
@click.option("--pd-net/--no-pd-net", default=True)
@click.option("--adaptation", type=click.Choice(["supervised", "unsupervised", "none"]), default="supervised")
@click.option("--pretrained/--no-pretrained", default=True, help="Download ImageNet or DINOv2 weights to start from.")
@guarded
def viewpoint(output: Path, **given: Any) -> None:
    """Train RGB-Net + PD-Net on categories.

    \b
    Example: pose-train viewpoint --data train.csv --cad cad/ -o chairs.pt
    """
    started_at = time.monotonic()
    from posert.data.datasets import read_dataset
    from posert.data.sample import select

    def categories() -> Objects:
        samples = [sample for path in given["data"] for sample in read_dataset(path, "train")]
        return dict.fromkeys(sample.label for sample in select(samples, given["where"]))

    inputs = [*given["data"], given["cad"], given["backgrounds"], given["teacher"], given["start_from"]]
    _check_outputs(output, inputs, categories, force=given["force"])
    from posert.train.loop import Budget
    from posert.train.viewpoint.recipe import ViewpointRecipe, train_viewpoint

    budget = Budget(**_take(given, Budget))
    train_viewpoint(ViewpointRecipe(**given), budget, output, started_at)
    _done(output, started_at)


@main.command(cls=ListCommand)
@click.option(
    "--mesh", "meshes", multiple=True, metavar="FILE...", help="Scans to train on, besides generated objects."
)
@click.option("--units", type=click.Choice(["m", "cm", "mm", "in"]), help="The meshes' unit; metres by default.")
@_common
@guarded
def refiner(output: Path, meshes: list[str], units: str | None, about: str, **given: Any) -> None:
    """Train the network that refines every object's pose. One is built in, so you need this only to improve on it.

    \b
    Example: pose-train refiner --minutes 120 -o refiner.pt
    """
    started_at = time.monotonic()
    from posert.onboarding.object_files import Sources

    sources = Sources([f"{index}={mesh}" for index, mesh in enumerate(meshes)], units=units, symmetries=["none"])
    _check_outputs(output, [*sources.paths()], dict, force=given["force"])
    from posert.train.loop import Budget
    from posert.train.refiner.recipe import RefinerRecipe, train_refiner

    train_refiner(RefinerRecipe(sources, about), Budget(**given), output, started_at)
    _done(output, started_at)


def _judge(checkpoint: Path, trial: Trial, minutes: float, *, had_backgrounds: bool) -> None:
    from posert.export.checkpoint import export_checkpoint
    from posert.train.verdict.wording import verdict

    _log.info("Saved %s. Testing it", checkpoint)
    records = trial.run(export_checkpoint(checkpoint)[0])
    _log.info("%s", verdict(records, minutes, had_backgrounds=had_backgrounds))


def _check_outputs(output: Path, inputs: list[Path | None], objects: Callable[[], Objects], *, force: bool) -> None:
    from posert.data.datasets import PREVIEW_SUFFIX

    check_model_output(output, ".pt", inputs, objects, force=force)
    preview = output.with_suffix(PREVIEW_SUFFIX)
    check_output(preview, inputs, is_same_job=lambda path: _is_preview(path, output), force=force)


def _is_preview(path: Path, output: Path) -> bool:
    """Know a sheet by its mark or, since version 0.1 made none, by its width and the run beside it."""
    from PIL import Image

    has_run = output.exists() or output.with_suffix(".pt.resume").exists()
    try:
        with Image.open(path) as sheet:
            return sheet.info.get("Software") == "pose-train" or (has_run and sheet.width == 1024)
    except (OSError, ValueError, Image.DecompressionBombError):
        return False


def _take(given: dict[str, Any], record: type) -> dict[str, Any]:
    """Remove and return the options that are a dataclass's fields."""
    return {name: given.pop(name) for name in record.__annotations__}


def _done(output: Path, started_at: float) -> None:
    _log.info("Wrote %s in %.1f minutes. Next: pose-export %s", output, (time.monotonic() - started_at) / 60, output)
