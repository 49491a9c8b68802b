"""pose-eval"""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from posert.cli.command import (
    EXISTING,
    HELP,
    PATH,
    check_output,
    guarded,
    number,
    print_table,
    runtime_options,
    where_option,
)
from posert.errors import InputError

_TITLES = {
    "retrieval": "True boxes, nearest codebook entry",
    "refined": "True boxes, refined",
    "labels_found": "True boxes",
    "labels_given": "True boxes and labels",
    "detected": "Own boxes, matched at IoU 0.5",
}
_COLUMNS = {
    "count": ("n", ".0f"),
    **{f"under_{limit}": (f"<{limit}", ".1%") for limit in (5, 10, 15, 20, 30, 40, 45)},
    "mean_deg": ("mean", ".2f"),
    "median_deg": ("median", ".2f"),
    "std_deg": ("std", ".2f"),
    "class_accuracy": ("class", ".1%"),
    "recall": ("recall", ".1%"),
    "translation_mm": ("t mm", ".1f"),
    "translation_share": ("t/dist", ".1%"),
    "add_accuracy": ("ADD(-S)", ".1%"),
    **{f"avp_{views}": (f"AVP{views}", ".1%") for views in (4, 8, 16, 24)},
}


@click.command(context_settings=HELP)
@click.argument("model", type=EXISTING)
@click.option("--data", type=EXISTING, required=True, help="A labels CSV, a BOP folder or a PASCAL3D+ folder.")
@where_option
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
@click.option("--bop-results", type=PATH, help="Also write BOP's result CSV.")
@click.option("--depth/--no-depth", "use_depth", default=True, help="Refine translations where the data has depth.")
@runtime_options
@guarded
def main(
    model: Path, data: Path, where: list[str], as_json: bool, bop_results: Path | None, use_depth: bool, **runtime: Any
) -> None:
    """Measure accuracy. Angles are in degrees and respect symmetry; a wrong label or a miss counts as 180.

    \b
    Example: pose-eval drill.pose --data val.csv
    """
    if bop_results:
        if not data.is_dir():
            raise InputError("--bop-results needs a BOP folder as --data, for its scene, image and object ids.")
        check_output(bop_results, ".csv")
        if bop_results.exists() and not bop_results.read_bytes().startswith(b"scene_id,"):
            raise InputError(f"{bop_results} exists, and holds no BOP results. Choose another name.")
    from posert.evaluation.evaluate import evaluate
    from posert.files import replacing
    from posert.runtime.estimator import PoseEstimator

    with ExitStack() as stack:
        estimator, unrefined = stack.enter_context(PoseEstimator(model, **runtime)), None
        if estimator.model.settings.family == "descriptor":
            nearest_only: dict[str, Any] = runtime | {"detector": None, "looks": 1, "refine": False}
            unrefined = stack.enter_context(PoseEstimator(estimator.model, **nearest_only))
        result = evaluate(estimator, data, where, unrefined=unrefined, use_depth=use_depth)
    if bop_results:
        with replacing(bop_results) as file:
            file.write(result.bop_csv.encode())
    if as_json:
        print(json.dumps(result.report))
    else:
        _print_report(result.report)


def _print_report(report: dict[str, Any]) -> None:
    print(f"{report['backend']} {report['precision']}")
    if report["skipped"]:
        print(f"Skipped {report['skipped']} rows whose label the model does not know")
    for mode in filter(report.__contains__, _TITLES):
        section = report[mode]
        if mode == "detected":
            extra = (
                f"precision {number(section['precision'], '.1%')}, {section['false_per_frame']:.3f} false poses a frame"
            )
        else:
            extra = f"scores are off the true chance by {section['score_calibration_error']:.1%}"
        print(f"\n{_TITLES[mode]}: {extra}")
        if table := section["table"]:
            keys = [key for key in _COLUMNS if any(row.get(key) is not None for row in table.values())]
            rows = [[label, *(number(row.get(key), _COLUMNS[key][1]) for key in keys)] for label, row in table.items()]
            print_table(["object", *(_COLUMNS[key][0] for key in keys)], rows)
