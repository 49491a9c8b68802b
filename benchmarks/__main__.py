"""Time whole frames, from a uint8 frame in host memory to `Pose` objects, taking turns with the peers."""

import json
import platform
import re
import statistics
import sys
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np

from benchmarks.peers import FlatSearch, assemble, peers_for
from benchmarks.workloads import WORKLOADS, Step, Workload
from posert import PoseEstimator
from posert.arrays import Network
from posert.backends.cpu import usable_cores
from posert.geometry.boxes import iou
from posert.geometry.symmetry import Symmetry
from posert.model.model import Model

_ROUNDS = 3
_SETTLE_S = 0.06  # for the last contender's spinning threads to go to sleep


def processor() -> str:
    """Name this machine's processor, on Linux with its family and whether it has VNNI."""
    info = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    fields = dict(re.findall(r"(?m)^(.+?)\s*: (.*)$", info))
    vnni = "VNNI" if "vnni" in fields.get("flags", "") else "no VNNI"
    return (
        f"{fields['model name']}, family {fields.get('cpu family')}, {vnni}"
        if "model name" in fields
        else platform.machine()
    )


def race(steps: Mapping[tuple[str, int], Step], seconds: float, cycle: int) -> dict[tuple[str, int], list[float]]:
    """Return the milliseconds per frame of each contender and its FAISS threads, measured in alternating blocks.

    Frames differ in cost, so a block is a whole number of cycles through them.
    """
    times: dict[tuple[str, int], list[float]] = {name: [] for name in steps}
    for _ in range(_ROUNDS):
        for name, step in steps.items():
            if sum(times[name]) > 4000 * seconds:  # a frame takes seconds, and varies little
                continue
            FlatSearch.threads = name[1]
            time.sleep(_SETTLE_S)
            ends_at, block = time.perf_counter() + seconds / _ROUNDS, list[float]()
            while (began := time.perf_counter()) < ends_at or len(block) % cycle:
                step()
                block.append((time.perf_counter() - began) * 1000)
            times[name] += block
    return times


def disagreement(model: Model, ours: list[Any], theirs: list[Any]) -> dict[str, float]:
    """Return the median angle between two contenders' poses of the same object, and the share with no such twin."""
    symmetries, angles, count = {obj.spec.label: obj.spec.symmetry for obj in model.objects}, [], 0
    for mine, others in zip(ours, theirs, strict=False):
        for pose in mine:
            count += 1
            for other in others:
                if other.label == pose.label and iou(pose.box_xyxy[None], other.box_xyxy[None]) > 0.8:
                    symmetry = symmetries.get(pose.label, Symmetry())
                    angles.append(float(symmetry.angle_deg(pose.quaternion_xyzw, other.quaternion_xyzw)))
                    break
    return {"differ_deg": float(np.median(angles or [180])), "unmatched": 1 - len(angles) / max(count, 1)}


def measure(
    workload: Workload, contenders: Mapping[str, PoseEstimator], seconds: float, threads: int
) -> dict[str, Any]:
    """Run one workload."""
    steps = {name: workload.start(estimator) for name, estimator in contenders.items()}
    frames = 1 if workload.name.startswith("paper") else 16 if workload.tracks else 6
    answers, ours = {name: [step() for _ in range(frames)] for name, step in steps.items()}, contenders["posert"]
    # FAISS's threads can speed up the search and slow down the network, so each peer gets its better setting.
    counts = {1, threads} if ours.search and workload.boxes else {1}
    raced = race(
        {(name, count): step for name, step in steps.items() for count in counts if count == 1 or name != "posert"},
        seconds,
        1 if "paper" in workload.name or workload.tracks else frames,
    )
    times = {
        name: min((each for key, each in raced.items() if key[0] == name), key=statistics.median) for name in steps
    }
    medians = {name: float(np.median(each)) for name, each in times.items()}
    posert_ms = medians.pop("posert")
    best = min(medians, key=medians.__getitem__)
    return {
        "workload": workload.name,
        "posert_ms": posert_ms,
        "best_peer": best,
        "best_peer_ms": medians[best],
        "speedup": medians[best] / posert_ms,
        "posert_mean_ms": float(np.mean(times["posert"])),
        "posert_p99_ms": float(np.percentile(times["posert"], 99)),
        "best_peer_p99_ms": float(np.percentile(times[best], 99)),
        **disagreement(ours.model, answers["posert"], answers[best]),
        "peers_ms": medians,
        "backend": f"{ours.backend} {ours.precision}",
        "processor": processor(),
    }


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print one JSON line per workload.")
@click.option("--only", multiple=True, help="Run the workloads whose names contain this.")
@click.option("--skip", multiple=True, help="Leave out a peer.")
@click.option("--backend", default="auto")
@click.option("--threads", type=int, default=min(usable_cores(), 8))
@click.option("--seconds", default=0.45, help="For each contender on each workload.")
def main(as_json: bool, only: list[str], skip: list[str], backend: str, threads: int, seconds: float) -> None:
    """Compare posert with stock tools."""
    peers = dict(peers_for(backend != "cpu" and PoseEstimator(backend=backend).backend != "cpu"))
    for name in [name for name, peer in peers.items() if peer is None or name in skip]:
        print(f"Skipped {name}: {'as asked' if peers.pop(name) else 'it cannot run here'}", file=sys.stderr)
    networks: dict[tuple[str, int], Network] = {}
    contenders: dict[str, PoseEstimator] = {}

    def started(peer: str, owner: Model, name: str) -> Network:
        start, key = peers[peer], (peer, id(owner.graphs[name, "fp32"]))
        assert start is not None
        return networks[key] if key in networks else networks.setdefault(key, start(owner, name, threads))

    speedups = []
    for workload in WORKLOADS:
        if only and not any(part in workload.name for part in only):
            continue
        model, last = workload.model(), contenders["posert"].model if contenders else None
        if model is not last:
            if contenders:
                contenders["posert"].close()
            ours = PoseEstimator(model, backend, threads=threads)
            contenders = {"posert": ours} | {name: assemble(ours, partial(started, name)) for name in peers}
        result = measure(workload, contenders, seconds, threads)
        speedups.append(result["speedup"])
        text = (
            "{workload:26} {posert_ms:8.2f} ms (p99 {posert_p99_ms:8.2f})  {best_peer:16} {best_peer_ms:8.2f} ms  "
            "{speedup:5.2f}x  answers {differ_deg:.2f} deg apart"
        )
        print(json.dumps(result) if as_json else text.format(**result), flush=True)
    print(f"Geometric mean: {np.exp(np.log(speedups).mean()):.2f}x", file=sys.stderr if as_json else sys.stdout)


if __name__ == "__main__":
    main()
