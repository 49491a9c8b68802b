"""pose-bench"""

import json
import logging
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import click

from posert.cli.command import EXISTING, HELP, guarded, print_table, runtime_options
from posert.errors import BackendError

_log = logging.getLogger(__name__)


@click.command(context_settings=HELP)
@click.argument("model", type=EXISTING, required=False)
@click.option("--source", type=EXISTING, help="An image or video that shows the objects; by default the demo clip.")
@click.option("--boxes", "count", type=click.IntRange(1, 4096), default=1, help="Boxes a frame.")
@click.option("--seconds", type=click.FloatRange(0), default=0.5, help="For each stage.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON line per backend and precision.")
@runtime_options
@guarded
def main(model: Path | None, source: Path | None, count: int, seconds: float, as_json: bool, **runtime: Any) -> None:
    """Time a model on this machine, on each backend and precision that can run.

    \b
    Example: pose-bench drill.pose --boxes 8
    """
    from posert.backends.choice import usable
    from posert.evaluation.timing import time_stages
    from posert.model.file import load_model
    from posert.model.model import BUILT_IN
    from posert.sources.opening import open_source

    model = model or BUILT_IN
    with open_source(source or BUILT_IN.with_name("demo.mp4")) as frames:
        frame = next(iter(frames)).image_bgr
    rows = []
    for backend, precision in usable(load_model(model).precisions("pose"), runtime["backend"], runtime["precision"]):
        options = runtime | {"backend": backend, "precision": precision}
        try:
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                result = process.submit(time_stages, model, frame, count, seconds, options).result()
        except BackendError as error:
            if runtime["backend"] != "auto" or backend == "cpu":
                raise
            _log.warning("%s", error)
            continue
        if as_json:
            print(json.dumps(result))
        for stage, times in result["stages"].items():
            figures = (
                f"{times['p50_ms']:.3f}",
                f"{times['p99_ms']:.3f}",
                f"{result['peak_mb']:.0f}" * stage.startswith("frame"),
            )
            rows.append([backend, precision, stage, *figures])
    if not as_json:
        print(f"{frame.shape[1]} x {frame.shape[0]}, {count} given {'box' if count == 1 else 'boxes'}")
        print_table(["backend", "precision", "stage", "p50 ms", "p99 ms", "peak MB"], rows, (0, 1, 2))
