"""What the gate records about one network at one precision."""

import time

import numpy as np

from posert.arrays import Array, Network
from posert.calib.comparators import Change
from posert.model.manifest import Verdict


def make_verdict(name: str, precision: str, graph: bytes, change: Change, latency_ms: float | None = None) -> Verdict:
    note = ", ".join(change.faults) or change.note
    return Verdict(
        name,
        precision,
        not change.faults,
        len(graph),
        latency_ms,
        change.median_deg,
        change.p95_deg,
        change.changed,
        note,
    )


def cpu_latency_ms(network: Network, inputs: list[Array]) -> float:
    """Time one sample on this CPU."""
    times, one = list[float](), [array[:1] for array in inputs]
    while len(times) < 3 or (len(times) < 30 and sum(times) < 0.3):
        began = time.perf_counter()
        network(*one)
        times.append(time.perf_counter() - began)
    return float(np.median(times) * 1000)
