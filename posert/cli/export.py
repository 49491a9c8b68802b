"""pose-export"""

from __future__ import annotations

import logging
import zipfile
from collections.abc import Sequence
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
    number,
    object_options,
    print_table,
)
from posert.cli.outputs import check_model_output, objects_of, stored_model
from posert.errors import BackendError, ExportError, InputError
from posert.files import locked

if TYPE_CHECKING:
    from posert.calib.samples import Samples
    from posert.cli.outputs import Objects
    from posert.model.model import Model
    from posert.onboarding.object_files import Sources

_FOREIGN = (".onnx", ".pt2")
_GATED = {"auto": ("fp16", "int8"), "fp32": (), "fp16": ("fp16",), "int8": ("fp16", "int8")}

_log = logging.getLogger(__name__)


@click.command(cls=ListCommand, context_settings=HELP)
@click.argument("files", nargs=-1, metavar="MODEL | [LABEL=]MESH...")
@click.option("-o", "--output", type=PATH, help="By default NAME.pose, or NAME.int8.pose when recalibrating a .pose.")
@force_option
@click.option("--precision", type=click.Choice(list(_GATED)), default="auto", help="auto keeps all that pass the gate.")
@click.option("--calib", type=EXISTING, help="A labels CSV, BOP folder, folder of images or video to calibrate on.")
@click.option(
    "--family", type=click.Choice(["descriptor", "viewpoint"]), help="What your own .onnx or .pt2 network is."
)
@click.option(
    "--size", "size_px", type=click.IntRange(8, 1024), help="Your network's input side, if the file leaves it open."
)
@click.option("--mean", type=float, nargs=3, help="Your network's normalisation, of values from 0 to 1.")
@click.option("--std", type=click.FloatRange(0, min_open=True), nargs=3)
@click.option("--bgr", is_flag=True, help="Your network takes BGR, not RGB.")
@click.option("--labels", help="Your viewpoint network's categories, in order, with commas between.")
@object_options
@guarded
def main(
    files: Sequence[str], output: Path | None, precision: str, calib: Path | None, force: bool, **given: Any
) -> None:
    """Turn meshes, a checkpoint or your own network into a .pose file, and build this machine's engine.

    Meshes need no training and no torch. Given a .pose file, it recalibrates or builds, and needs no torch either.

    \b
    Examples: pose-export bracket.stl --units mm --colour silver
              pose-export drill.pt
              pose-export drill.pose --precision int8 --calib site.mp4
    """
    from posert.calib.gate import gate
    from posert.calib.samples import gather
    from posert.model.file import save_model
    from posert.onboarding.editing import untrained_model
    from posert.onboarding.object_files import Sources

    model = _model_among(files, given["family"])
    if model is None:
        given["meshes"] = (*files, *given["meshes"])
    is_foreign = model is not None and (model.suffix.lower() in _FOREIGN or given["family"])
    if model and not is_foreign and any(given.values()):
        raise InputError("Those options describe meshes or your own network. To add objects, use pose-codebook.")
    sources = Sources(**{name: given.pop(name) for name in Sources.__annotations__})
    if model is None and any(value for name, value in given.items() if name != "upright"):
        raise InputError("--family, --size, --mean, --std, --bgr and --labels describe your own .onnx or .pt2 network.")
    output, inputs = output or _default_output(model, sources, calib), [model, calib, *sources.paths()]

    def objects() -> Objects:
        if given["family"] == "viewpoint":
            return dict.fromkeys(name.strip() for name in (given["labels"] or "").split(","))
        return sources.bounds_m() if is_foreign or model is None else objects_of(stored_model(model))

    if output is not None:
        check_model_output(output, ".pose", inputs, objects, force=force)
    stored: dict[str, Samples] = {}
    if model is None:
        result = untrained_model(sources.read(), upright=given["upright"])
    else:
        result, stored = _import(model, given, sources) if is_foreign else _load(model)
    if samples := gather(result, calib) if calib else stored:
        result = gate(result, samples, _GATED[precision], stored if calib else {})
    if model or samples:
        _print_reports(result)
    if precision != "auto" and (
        lacking := [name for name in result.networks if precision not in result.precisions(name)]
    ):
        notes = [v.note for v in result.settings.verdicts if (v.network, v.precision) == (lacking[0], precision)]
        if not samples:
            raise InputError(f"{model} has no {precision} form, and making one needs pictures. Pass --calib DATA.")
        raise ExportError(
            f"The {lacking[0]} network failed the {precision} gate: {notes[0]}. Nothing was written. "
            "Calibrate on clear pictures of the model's objects, or leave out --precision."
        )
    if output is not None:
        with locked(output):  # pose-codebook may have added an object meanwhile
            check_model_output(output, ".pose", inputs, lambda: objects_of(result), force=force)
            save_model(result, output)
        _log.info("Wrote %s (%.1f MB)", output, output.stat().st_size / 1e6)
    _build_engines(result, precision)


def _model_among(files: Sequence[str], family: str | None) -> Path | None:
    """Return the checkpoint, model or network that is named, or None if only meshes are."""
    paths = [Path(name) for name in files]
    models = [path for path in paths if family or path.suffix.lower() in (".pt", ".pose", *_FOREIGN)]
    if models and len(files) > 1:
        raise InputError(f"Pass either meshes or one model, such as {models[0]}. To add objects, use pose-codebook.")
    if models and not models[0].is_file():
        raise InputError(f"{models[0]} does not exist, or is not a file.")
    if not models and len(paths) == 1 and paths[0].suffix.lower() != ".3mf" and zipfile.is_zipfile(paths[0]):
        return paths[0]  # a checkpoint under another name
    return models[0] if models else None


def _default_output(model: Path | None, sources: Sources, calib: Path | None) -> Path | None:
    if model is None:
        if not sources.meshes:
            raise InputError("Name meshes, a checkpoint or a network, such as: pose-export bracket.stl --units mm")
        if len(sources.meshes) > 1:
            raise InputError("Name the model that is to hold these meshes: -o parts.pose.")
        return sources.paths()[0].with_suffix(".pose")
    if model.suffix.lower() == ".pose":
        return model.with_suffix(".int8.pose") if calib else None
    return model.with_suffix(".pose")


def _import(path: Path, options: dict[str, Any], sources: Sources) -> tuple[Model, dict[str, Samples]]:
    from posert.export.foreign import ImportOptions, import_network

    return import_network(path, ImportOptions(**options), sources)


def _load(path: Path) -> tuple[Model, dict[str, Samples]]:
    if path.suffix.lower() == ".pose":
        from posert.model.file import load_model

        return load_model(path), {}
    from posert.export.checkpoint import export_checkpoint

    return export_checkpoint(path)


def _print_reports(model: Model) -> None:
    rows = [
        [
            report.network,
            report.precision,
            f"{report.size_bytes / 1e6:.1f}",
            number(report.latency_ms, ".2f"),
            number(report.median_deg, ".2f"),
            number(report.p95_deg, ".2f"),
            f"{report.changed:.1%}",
            ("passed" if report.passed else "FAILED") + (f": {report.note}" if report.note else ""),
        ]
        for report in model.settings.verdicts
    ]
    print_table(
        ["network", "precision", "MB", "CPU ms", "median deg", "p95 deg", "changed", "verdict"], rows, (0, 1, 7)
    )


def _build_engines(model: Model, precision: str) -> None:
    from posert.backends.choice import describe
    from posert.runtime.estimator import PoseEstimator

    try:
        describe("tensorrt")
    except BackendError as error:
        _log.info("No TensorRT engine was built here. %s The file is complete; engines are built where it runs.", error)
        return
    if model.objects:  # a refiner's engine is built with the first model that uses it
        with PoseEstimator(model, precision=precision) as estimator:
            _log.info("Ready on %s %s", estimator.backend, estimator.precision)
