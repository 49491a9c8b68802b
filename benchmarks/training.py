"""Samples a second in `pose-train descriptor`, for this checkout and an earlier commit.

python -m benchmarks.training [COMMIT]. It needs git. Each side sets up a full-length run on the paper box, and times
some steps of each stage, the making of their samples included. A detector's sample is 128 x 128 pixels of scene.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
RELEASE = "9e42dd3"
_CYCLES = {"pose": (4, 4), "detector": (20, 1)}  # the steps that share their samples, and how many such cycles to time
_SAMPLE_PX = {"pose": 64, "detector": 128}


def time_stages() -> None:
    """Print the figures of whichever posert is in the current folder. It uses only names that the release has too."""
    started_at, figures = time.perf_counter(), dict[str, float]()
    from posert.cli.train import main as train
    from posert.train.loop import Run

    def fit(run: Any, stage: Any, *_: float) -> None:
        figures.setdefault("Seconds before the first step", time.perf_counter() - started_at)
        (cycle, cycles), pixels = _CYCLES[stage.name], list[int]()

        def counted(step: int, progress: float) -> Any:
            batch = stage.batch(step, progress)
            pixels.append(batch.images[:, 0].numel())
            return batch

        times = []
        for step in range(cycle * (1 + cycles)):  # the first cycle warms up
            run._step(replace(stage, batch=counted), stage.objective, step, 0.0)
            times.append(time.perf_counter())
        samples = sum(pixels[cycle:]) / _SAMPLE_PX[stage.name] ** 2
        figures[f"Samples a second, {stage.name}"] = samples / (times[-1] - times[cycle - 1])
        if stage.name == "detector":
            print(json.dumps(figures))
            sys.exit()

    Run.fit = fit  # type: ignore[assignment,method-assign]
    with tempfile.TemporaryDirectory() as folder:
        train(["descriptor", "--mesh", "docs/paper_box.glb", "--device", "cpu", "-o", f"{folder}/box.pt"])


def main(commit: str) -> None:
    """Print each figure on both sides."""
    with tempfile.TemporaryDirectory() as old:
        archive = subprocess.check_output(["git", "archive", commit, "posert", "docs"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", old], input=archive, check=True)
        command = [sys.executable, __file__, "--time"]
        before, after = (
            json.loads(subprocess.check_output(command, cwd=tree, env=os.environ | {"PYTHONPATH": tree}))
            for tree in (old, str(ROOT))
        )
    for name in before:
        print(f"{name}: {before[name]:.0f} -> {after[name]:.0f} ({after[name] / before[name]:.2f} times)")


if __name__ == "__main__":
    if sys.argv[1:] == ["--time"]:
        time_stages()
    else:
        main(sys.argv[1] if sys.argv[1:] else RELEASE)
