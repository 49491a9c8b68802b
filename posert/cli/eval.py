"""pose-eval"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from posert.cli.command import (
    EXISTING,
    HELP,
    PATH,
    check_writable,
    force_option,
    guarded,
    number,
    print_table,
    runtime_options,
    where_option,
)
from posert.errors import InputError
from posert.files import check_output, replacing

if TYPE_CHECKING:
    from posert.evaluation.bop_labels import Match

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
    "mssd_recall": ("MSSD", ".1%"),
    "mspd_recall": ("MSPD", ".1%"),
    "sure": ("sure", ".1%"),
    "right_if_sure": ("right", ".1%"),
    **{f"avp_{views}": (f"AVP{views}", ".1%") for views in (4, 8, 16, 24)},
}
_SUMMARY = (
    "count",
    "recall",
    "median_deg",
    "under_5",
    "under_20",
    "translation_share",
    "mssd_recall",
    "mspd_recall",
    "sure",
    "right_if_sure",
)
_LEGEND = """\
median, <5, <20  rotation errors in degrees, allowing for symmetry. A miss or a wrong label counts as 180.
t/dist           the median error of the object's middle, over its distance
MSSD, MSPD       BOP's average recalls, of the furthest point's error in space and in the picture
sure, right      the share scored 0.9 or more, and how many of those are right"""


def _parse_maps(texts: Sequence[str]) -> dict[str, Match]:
    import numpy as np

    from posert.evaluation.bop_labels import Match

    stated = {}
    for text in texts:
        if not (
            parts := re.fullmatch(r"(.+?)=(.+?)(?::({0}),({0}),({0}))?".format(r"\s*[-+]?\d*\.?\d+\s*"), text.strip())
        ):
            raise InputError(f"--map is {text!r}. Write NAME=LABEL, or NAME=LABEL:X,Y,Z with a shift in millimetres.")
        name, shift_m = parts[1].strip(), np.array(parts.groups()[2:], float) / 1000 if parts[3] else None
        stated[f"obj_{int(name):06d}" if name.isdecimal() else name] = Match(parts[2].strip(), shift_m)
    return stated


@click.command(context_settings=HELP)
@click.argument("model", type=EXISTING, required=False)
@click.option("--data", type=EXISTING, required=True, help="A labels CSV, a BOP folder or a PASCAL3D+ folder.")
@where_option
@click.option(
    "--map",
    "maps",
    multiple=True,
    metavar="NAME=LABEL[:X,Y,Z]",
    help="The model's label for a name in the data, and the millimetres that take the model's mesh to the data's.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
@click.option("--bop-results", type=PATH, help="Also write BOP's result CSV.")
@force_option
@click.option("--depth/--no-depth", "use_depth", default=True, help="Use depth where the data has it.")
@runtime_options
@guarded
def main(
    model: Path | None,
    data: Path,
    where: list[str],
    maps: list[str],
    as_json: bool,
    bop_results: Path | None,
    force: bool,
    use_depth: bool,
    **runtime: Any,
) -> None:
    """Measure accuracy. With no MODEL, use the built-in one.

    \b
    Example: pose-eval drill.pose --data val.csv
    """
    if bop_results:
        _check_results(bop_results, data, where, [model, runtime["detector"], runtime["refiner"]], force=force)
    from posert.evaluation.evaluate import evaluate
    from posert.runtime.estimator import PoseEstimator

    stated = _parse_maps(maps)
    with ExitStack() as stack:
        estimator, unrefined = stack.enter_context(PoseEstimator(model, **runtime)), None
        if estimator.model.settings.family == "descriptor":
            plain: dict[str, Any] = runtime | {"detector": None, "detector_classes": None, "looks": 1, "refine": False}
            unrefined = stack.enter_context(PoseEstimator(estimator.model, **plain))
        result = evaluate(estimator, data, where, unrefined=unrefined, use_depth=use_depth, stated=stated)
    if bop_results:
        with replacing(bop_results) as file:
            file.write(result.bop_csv.encode())
    if as_json:
        print(json.dumps(result.report))
    else:
        _print_report(result.report)


def _check_results(path: Path, data: Path, where: list[str], inputs: list[Path | None], *, force: bool) -> None:
    from posert.data.datasets import read_dataset
    from posert.data.sample import select

    if not data.is_dir():
        raise InputError("--bop-results needs a BOP folder as --data, for its scene, image and object ids.")
    samples = read_dataset(data)
    if len({sample.columns.get("sensor") for sample in select(samples, [w for w in where if "sensor" in w])}) > 1:
        raise InputError(f"{data} has several sensors, and BOP's results hold one. Choose it with --where sensor=NAME.")
    frames = {f"{s.columns.get('scene', '').lstrip('0') or 0},{s.columns.get('frame')}".encode() for s in samples}

    def is_of_these_frames(earlier: Path) -> bool:
        header, *rows = earlier.read_bytes().splitlines() or [b""]
        return header.startswith(b"scene_id,") and all(b",".join(row.split(b",")[:2]) in frames for row in rows)

    check_writable(path, ".csv")
    check_output(path, [data, *inputs], is_same_job=is_of_these_frames, force=force)


def _print_table(first: str, table: Mapping[str, Mapping[str, Any]], columns: Iterable[str]) -> None:
    keys = [key for key in columns if any(row.get(key) is not None for row in table.values())]
    rows = [[label, *(number(row.get(key), _COLUMNS[key][1]) for key in keys)] for label, row in table.items()]
    print_table([first, *(_COLUMNS[key][0] for key in keys)], rows)


def _print_report(report: dict[str, Any]) -> None:
    pooled = {_TITLES[mode]: report[mode]["table"]["(all)"] for mode in _TITLES if report.get(mode, {}).get("table")}
    if pooled:
        _print_table("all objects", pooled, _SUMMARY)
        print(f"\n{_LEGEND}\n")
    print(f"Ran on {report['backend']} {report['precision']}")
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
        if section["table"]:
            _print_table("object", section["table"], _COLUMNS)
