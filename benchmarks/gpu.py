"""The whole GPU benchmark: on each GPU backend, the race with the peers, and then posert's own ways of running.

The ways differ in where the frame starts, in whether the stages run on the GPU, and in the search.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any
from unittest.mock import patch

import click
import faiss
import numpy as np

from benchmarks.__main__ import Entrant, disagreement, processor, race
from benchmarks.workloads import WORKLOADS, Workload
from posert import BackendError, PoseEstimator
from posert.arrays import Array
from posert.backends.choice import describe
from posert.backends.cuda.gpu_frame import GpuFrame
from posert.backends.table import BACKENDS


def uploaded(frame_bgr: Array) -> Any:
    """Put a frame on the GPU, as a camera's driver or a decoder would."""
    pixels = np.ascontiguousarray(frame_bgr)
    return GpuFrame(pixels.ctypes.data, pixels.shape, pixels.strides, "uint8", None, pixels).copy()


def ways(workload: Workload, backend: str) -> Iterator[tuple[str, PoseEstimator]]:
    """Start posert in each way, the default first."""
    model = workload.model()
    yield "default", PoseEstimator(model, backend)
    with patch.dict(os.environ, POSERT_GPU_STAGES="0"):
        networks_only = PoseEstimator(model, backend)
    yield "networks_only", networks_only
    if networks_only.search:
        for search in ["faiss-cpu", *["faiss-gpu"] * bool(faiss.get_num_gpus())]:
            yield search.replace("-", "_"), PoseEstimator(model, backend, search=search)


def measure(workload: Workload, backend: str, seconds: float) -> dict[str, Any]:
    """Race the ways on one workload."""
    with ExitStack() as resources:
        estimators = {name: resources.enter_context(estimator) for name, estimator in ways(workload, backend)}
        shots, default = workload.shots(), estimators["default"]
        entrants = [Entrant(name, partial(workload.steps, each, shots)) for name, each in estimators.items()]
        on_gpu = [replace(shot, image=uploaded(shot.image)) for shot in shots]
        entrants.append(Entrant("frame_on_gpu", partial(workload.steps, default, on_gpu)))
        answers = {entrant.name: entrant.run_pass() for entrant in entrants}
        for entrant in entrants:
            entrant.passes_ms.clear()
        race(entrants, seconds)
    return {
        "workload": workload.name,
        **{f"{entrant.name}_ms": entrant.median_ms for entrant in entrants},
        **disagreement(default.model, answers["default"], answers["networks_only"]),
        "gpu_stages": default.gpu_stages,
        "backend": f"{describe(backend)}, {default.precision}",
        "processor": processor(),
    }


@click.command()
@click.option("--only", default="", help="Run the workloads whose names contain this.")
@click.option("--seconds", default=1.0, help="For each contender on each workload, at least.")
def main(only: str, seconds: float) -> None:
    """Print one JSON line per workload and comparison. The exit status is 1 if any part could not run."""
    missing = [] if faiss.get_num_gpus() else ["faiss-gpu: FAISS sees no GPU."]
    for backend in (name for name, row in BACKENDS.items() if row.on_gpu):
        try:
            describe(backend)
            peers = ["-m", "benchmarks", "--json", f"--backend={backend}", f"--only={only}", f"--seconds={seconds}"]
            if subprocess.run([sys.executable, *peers]).returncode:
                missing.append(f"{backend}: the race with the peers failed.")
            for workload in WORKLOADS:
                if only in workload.name:
                    print(json.dumps(measure(workload, backend, seconds)), flush=True)
        except BackendError as error:
            missing.append(f"{backend}: {error}")
    if missing:
        sys.exit("\n".join(["These did not run:", *missing]))


if __name__ == "__main__":
    main()
