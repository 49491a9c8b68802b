"""Time whole frames, from a uint8 frame in host memory to `Pose` objects, taking turns with the peers."""

import cProfile
import json
import platform
import pstats
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import click
import numpy as np

from benchmarks.meter import METER, meter_posert
from benchmarks.peers import FlatSearch, assemble, peers_for
from benchmarks.workloads import WORKLOADS, Step, Workload
from posert import Pose, PoseEstimator
from posert.arrays import Network
from posert.backends.choice import usable
from posert.backends.machine import default_threads, processor_facts
from posert.backends.table import BACKEND_NAMES, BACKENDS
from posert.geometry.boxes import iou
from posert.geometry.symmetry import Symmetry
from posert.model.model import Model

_ROUNDS = 3
_SETTLE_S = 0.06  # for the last contender's spinning threads to go to sleep
_OUT_OF_REACH = 1.5  # times the best peer, in a first pass of at least
_TELLING_S = 0.3
_TEXT = (
    "{workload:24} {posert_ms:8.2f} ms (p99 {posert_p99_ms:7.2f}, {network_share:4.0%} in networks)  "
    "{best_peer:18} {best_peer_ms:8.2f} ms  {speedup:5.2f}x  answers {differ_deg:.2f} deg apart"
)


def processor() -> str:
    """Name this machine's processor, on Linux with its family and whether it has VNNI."""
    facts = processor_facts()
    if "model name" not in facts:
        return platform.machine()
    return f"{facts['model name']}, family {facts.get('cpu family')}, {'no ' * ('vnni' not in facts['flags'])}VNNI"


@dataclass
class Entrant:
    """A contender, with its record on one workload."""

    name: str
    steps: Callable[[], list[Step]]
    faiss_threads: int = 1
    passes_ms: list[list[float]] = field(default_factory=list)
    network_ms: float = 0.0
    rows: int = 0

    def run_pass(self) -> list[list[Pose]]:
        """Time every frame once, and return the answers."""
        FlatSearch.threads, steps, answers, times = self.faiss_threads, self.steps(), [], []
        network_s, rows = METER.network_s, METER.rows
        for step in steps:
            began = METER.now_s()
            answers.append(step())
            times.append((METER.now_s() - began) * 1000)
        self.passes_ms.append(times)
        self.network_ms += (METER.network_s - network_s) * 1000
        self.rows += METER.rows - rows
        return answers

    @property
    def spent_s(self) -> float:
        return sum(map(sum, self.passes_ms)) / 1000

    @property
    def median_ms(self) -> float:
        """The median frame, each taken at its own median over the passes."""
        return float(np.median(np.median(self.passes_ms, 0)))

    def figures(self, name: str) -> dict[str, Any]:
        """Return the row's figures for this entrant."""
        return {
            f"{name}_ms": self.median_ms,
            f"{name}_mean_ms": float(np.mean(self.passes_ms)),
            f"{name}_p99_ms": float(np.percentile(self.passes_ms, 99)),
            f"{name}_network_ms": self.network_ms / np.size(self.passes_ms),
            f"{name}_network_rows": self.rows / np.size(self.passes_ms),
        }


def race(entrants: list[Entrant], seconds: float) -> None:
    """Take turns, in blocks of whole passes, since frames differ in cost."""
    for done in range(_ROUNDS):
        for entrant in entrants:
            if done > 1 and entrant.spent_s > 4 * seconds:  # a long pass varies little
                continue
            time.sleep(_SETTLE_S)
            ends_at_s = entrant.spent_s + seconds / _ROUNDS
            entrant.run_pass()
            while entrant.spent_s < ends_at_s:
                entrant.run_pass()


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
    """Run one workload. A first pass warms each contender up, and is the only one of a CPU peer that is far behind."""
    shots, ours, answers, first = workload.shots(), contenders["posert"], {}, {}
    for name, estimator in contenders.items():
        time.sleep(_SETTLE_S)
        first[name] = Entrant(name, partial(workload.steps, estimator, shots))
        answers[name] = first[name].run_pass()
    reach_ms = _OUT_OF_REACH * min(each.median_ms for name, each in first.items() if name != "posert")
    may_drop = set() if BACKENDS[ours.backend].on_gpu else first.keys() - {"posert"}
    dropped = [
        first[name] for name in may_drop if first[name].median_ms > reach_ms and first[name].spent_s > _TELLING_S
    ]
    # FAISS's threads can speed up the search and slow down the network, so each peer gets its better setting.
    entrants = [
        Entrant(name, each.steps, count)
        for name, each in first.items()
        for count in ({1, threads} if ours.search and workload.boxes and name != "posert" else {1})
        if each not in dropped
    ]
    race(entrants, seconds)
    peers = {each.name: each for each in sorted(entrants + dropped, key=lambda each: -each.median_ms)}
    posert = peers.pop("posert")
    best = min(peers.values(), key=lambda each: each.median_ms)
    apart = {name: disagreement(ours.model, answers["posert"], answers[name]) for name in peers}
    return {
        "workload": workload.name,
        "speedup": best.median_ms / posert.median_ms,
        "best_peer": best.name,
        **posert.figures("posert"),
        **best.figures("best_peer"),
        "network_share": posert.network_ms / posert.spent_s / 1000,
        "poses": float(np.mean([len(poses) for poses in answers["posert"]])),
        **apart[best.name],
        "peers_ms": {name: peers[name].median_ms for name in contenders if name in peers},
        "peers_differ_deg": {name: apart[name]["differ_deg"] for name in contenders if name in peers},
        "backend": f"{ours.backend} {ours.precision}",
        "threads": threads,
        "processor": processor(),
    }


def print_profile(workload: Workload, estimator: PoseEstimator) -> None:
    """Print where one pass of posert's goes."""
    steps = workload.steps(estimator, workload.shots())
    with cProfile.Profile() as profile:
        for step in steps:
            step()
    pstats.Stats(profile, stream=sys.stderr).sort_stats("cumulative").print_stats("posert/", 25)


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print one JSON line per workload.")
@click.option("--only", multiple=True, help="Run the workloads whose names contain this.")
@click.option("--skip", multiple=True, help="Leave out the peers whose names contain this.")
@click.option("--backend", type=click.Choice(BACKEND_NAMES), default="auto")
@click.option("--threads", type=click.IntRange(1), default=default_threads())
@click.option("--seconds", default=0.45, help="For each contender on each workload, at least.")
@click.option("--profile", is_flag=True, help="Also print posert's costliest functions for each workload.")
def main(
    as_json: bool, only: list[str], skip: list[str], backend: str, threads: int, seconds: float, profile: bool
) -> None:
    """Compare posert with stock tools."""
    peers = dict(peers_for(BACKENDS[usable(["fp32"], backend, "auto")[0][0]].on_gpu))
    for name in [name for name, peer in peers.items() if peer is None or any(part in name for part in skip)]:
        print(f"Skipped {name}: {'as asked' if peers.pop(name) else 'it cannot run here'}", file=sys.stderr)
    workloads = [each for each in WORKLOADS if any(part in each.name for part in only) or not (only or each.on_request)]
    if not workloads or not peers:
        raise click.UsageError(f"Nothing is left to race. The workloads are {', '.join(w.name for w in WORKLOADS)}.")
    networks: dict[tuple[str, bytes], Network] = {}
    contenders: dict[str, PoseEstimator] = {}

    def started(peer: str, owner: Model, name: str) -> Network:
        start, key = peers[peer], (peer, owner.graphs[name, "fp32"])
        assert start is not None
        return (
            networks[key] if key in networks else networks.setdefault(key, METER.metered(start(owner, name, threads)))
        )

    meter_posert()
    speedups = []
    for workload in workloads:
        began, model, last = time.perf_counter(), workload.model(), contenders["posert"].model if contenders else None
        if model is not last:
            if contenders:
                contenders["posert"].close()
            ours = PoseEstimator(model, backend, threads=threads)
            contenders = {"posert": ours} | {name: assemble(ours, partial(started, name)) for name in peers}
        result = measure(workload, contenders, seconds, threads) | {"took_s": time.perf_counter() - began}
        speedups.append(result["speedup"])
        print(json.dumps(result) if as_json else _TEXT.format(**result), flush=True)
        if profile:
            print_profile(workload, contenders["posert"])
    print(f"Geometric mean: {np.exp(np.log(speedups).mean()):.2f}x", file=sys.stderr if as_json else sys.stdout)


if __name__ == "__main__":
    main()
