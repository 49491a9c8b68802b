"""pose-export"""

from __future__ import annotations

import logging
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

_GATED = {"auto": ("fp16", "int8"), "fp32": (), "fp16": ("fp16",), "int8": ("fp16", "int8")}

_log = logging.getLogger(__name__)


@click.command(cls=ListCommand, context_settings=HELP)
@click.argument("model", type=EXISTING)
@click.option("-o", "--output", type=PATH, help="By default MODEL.pose, or MODEL.int8.pose when recalibrating a .pose.")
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
def main(model: Path, output: Path | None, precision: str, calib: Path | None, force: bool, **given: Any) -> None:
    """Turn a checkpoint, or your own network, into a .pose file, and build this machine's engine.

    Given a .pose file, it recalibrates or builds, and needs no torch.

    \b
    Examples: pose-export drill.pt
              pose-export drill.pose --precision int8 --calib site.mp4
    """
    is_exported = model.suffix.lower() == ".pose"
    if output is None and (calib or not is_exported):
        output = model.with_suffix(".int8.pose" if is_exported else ".pose")
    from posert.calib.gate import gate
    from posert.calib.samples import gather
    from posert.model.file import save_model
    from posert.onboarding.object_files import Sources

    is_foreign = model.suffix.lower() in (".onnx", ".pt2") or given["family"]
    if not is_foreign and any(given.values()):
        raise InputError("Those options describe your own .onnx or .pt2 network. To add objects, use pose-codebook.")
    sources = Sources(**{name: given.pop(name) for name in Sources.__annotations__})
    inputs = [model, calib, *sources.paths()]

    def objects() -> Objects:
        if given["family"] == "viewpoint":
            return dict.fromkeys(name.strip() for name in (given["labels"] or "").split(","))
        return sources.bounds_m() if is_foreign else objects_of(stored_model(model))

    if output is not None:
        check_model_output(output, ".pose", inputs, objects, force=force)
    result, stored = _import(model, given, sources) if is_foreign else _load(model)
    if samples := gather(result, calib) if calib else stored:
        result = gate(result, samples, _GATED[precision], stored if calib else {})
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
