"""Time this checkout against an earlier commit, on the same frames, taking turns. It needs git and the data sets."""

import compileall
import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np

from benchmarks.scenes import DATA, ROOT, Shot, bottle_video, stills, turning_boxes
from posert.backends.table import BACKEND_NAMES

RELEASE = "9e42dd3"
_ROUNDS, _STARTS = 2, 3
_LMO = "models/lmo.pose"

Samples = dict[str, dict[str, list[float]]]
"""By row, and then by what was measured."""


def _row(model: str | None, kind: str, shots: Sequence[Shot], *, depth: bool = False) -> Any:
    """Describe a row in plain types, which both versions can read."""
    frames = [
        (s.image, (s.camera.fx, s.camera.fy, s.camera.cx, s.camera.cy), s.boxes if len(s.boxes) else None,
         s.depth_m if depth else None)
        for s in shots
    ]  # fmt: skip
    return model, kind, frames


def _rows() -> dict[str, Any]:
    video, rgbd = bottle_video(with_depth=False, count=210), bottle_video(with_depth=True, first=0, count=95)
    lmo, no_boxes = stills("lmo", 1, 16), np.zeros((0, 4))
    return {
        "track-1": _row(None, "track", video),
        "track-1-every-fourth": _row(None, "track", rgbd),
        "track-1-every-fourth-depth": _row(None, "track", rgbd, depth=True),
        "track-1-rendered": _row(None, "track", turning_boxes(1)),
        "track-10-rendered": _row(None, "track", turning_boxes(10)),
        "detect-1": _row(None, "estimate", video[::10]),
        "detect-lmo": _row(_LMO, "estimate", [replace(shot, boxes=no_boxes) for shot in lmo]),
        "box-lmo": _row(_LMO, "estimate", [replace(shot, boxes=box[None]) for shot in lmo[::3] for box in shot.boxes]),
        "live-1": _row(None, "live", video),
    }


def _run(tree: Path, cache: Path, *arguments: object) -> bytes:
    environment = os.environ | {"PYTHONPATH": str(tree), "POSERT_CACHE": str(cache)}
    result = subprocess.run([sys.executable, *map(str, arguments)], cwd=tree, env=environment, capture_output=True)
    if result.returncode:
        raise click.ClickException(f"The run in {tree} failed:\n{result.stderr.decode(errors='replace')}")
    return result.stdout


def _start_ms(tree: Path, cache: Path, backend: str) -> float:
    began = time.perf_counter()
    _run(tree, cache, "-c", "from posert.cli.run import main; main()", "--demo", "--frames", 1, "--backend", backend)
    return (time.perf_counter() - began) * 1000


def _sampled(commit: str, backend: str, scratch: Path) -> dict[str, Samples]:
    (old := scratch / "old").mkdir()
    subprocess.run(["git", "archive", "-o", scratch / "old.tar", commit], cwd=ROOT, check=True)
    subprocess.run(["tar", "-xf", scratch / "old.tar", "-C", old], check=True)
    for tree in (old, ROOT):  # as pip does on installing
        compileall.compile_dir(tree / "posert", quiet=1)
    (rows := scratch / "rows").write_bytes(pickle.dumps(_rows()))
    sides = {"old": (old, "cpu" if backend == "openvino" else backend), "new": (ROOT, backend)}
    samples: dict[str, Samples] = {side: defaultdict(lambda: defaultdict(list)) for side in sides}
    for done in range(_ROUNDS):
        for side, (tree, its_backend) in sides.items():
            cache = scratch / f"{side}-cache"
            for start in ["first-start"] * (done == 0) + ["start"] * _STARTS:
                samples[side][start]["ms"].append(_start_ms(tree, cache, its_backend))
            timed = json.loads(_run(tree, cache, Path(__file__).with_name("timing.py"), rows, its_backend, side))
            for name, columns in timed.items():
                for column, values in columns.items():
                    samples[side][name][column] += values
    return samples


def _figures(columns: Mapping[str, Sequence[float]]) -> dict[str, float]:
    times = columns["ms"]
    figures = {"median_ms": np.median(times), "mean_ms": np.mean(times), "p99_ms": np.percentile(times, 99)}
    if "objects" in columns:
        figures["objects"] = np.mean(columns["objects"])
    if network_ms := sum(columns.get("network_ms", ())):
        figures["network_share"] = np.divide(network_ms, sum(times))
    return {name: float(value) for name, value in figures.items()}


def _targets(rows: Mapping[str, Any]) -> Iterator[tuple[str, float, float]]:
    """Yield each target's name, its figure, and the most that it should be."""
    old, new = ({name: row[side]["median_ms"] for name, row in rows.items()} for side in ("old", "new"))
    yield "One tracked object, over the old frame", new["track-1"] / old["track-1"], 2.5
    yield "With depth, over without", new["track-1-every-fourth-depth"] / new["track-1-every-fourth"], 1.5
    yield "Ten objects, over one", new["track-10-rendered"] / new["track-1-rendered"], 6
    yield "Detecting one object, over the old frame", new["detect-1"] / old["detect-1"], 1
    yield "Detecting in LineMod-Occluded, over the old frame", new["detect-lmo"] / old["detect-lmo"], 1
    yield "Live p99, over the median", rows["live-1"]["new"]["p99_ms"] / new["live-1"], 4
    yield "Start-up, in seconds", new["start"] / 1000, 1


def _as_text(figures: Mapping[str, float]) -> str:
    text = "median {median_ms:7.2f}, mean {mean_ms:7.2f}, p99 {p99_ms:7.2f} ms"
    text += ", {objects:4.1f} objects" * ("objects" in figures)
    return (text + ", {network_share:.0%} in networks" * ("network_share" in figures)).format(**figures)


@click.command()
@click.argument("commit", default=RELEASE)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON line per row, and per target.")
@click.option("--backend", type=click.Choice(BACKEND_NAMES), default="auto")
def main(commit: str, as_json: bool, backend: str) -> None:
    """Compare this checkout with COMMIT, by default version 0.1.0."""
    if not DATA.exists():
        raise click.UsageError(f"This needs the data sets in {DATA}.")
    with tempfile.TemporaryDirectory() as scratch:
        samples = _sampled(commit, backend, Path(scratch))
    rows = {name: {side: _figures(each[name]) for side, each in samples.items()} for name in samples["new"]}
    for name, row in rows.items():
        text = f"{name:27} old: {_as_text(row['old'])}\n{'':27} new: {_as_text(row['new'])}"
        print(json.dumps({"row": name, **row}) if as_json else text)
    for target, figure, most in _targets(rows):
        text = f"{target}: {figure:.2f}, against at most {most}: {'met' if figure <= most else 'MISSED'}"
        print(json.dumps({"target": target, "figure": figure, "most": most}) if as_json else text)


if __name__ == "__main__":
    main()
