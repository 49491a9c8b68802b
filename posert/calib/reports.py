"""What the gate records about one network at one precision."""

import time

import numpy as np

from posert.arrays import Array, Network
from posert.calib.deviation import Deviation
from posert.model.manifest import PrecisionReport


def make_report(
    name: str, precision: str, graph: bytes, deviation: Deviation, latency_ms: float | None = None
) -> PrecisionReport:
    note = ", ".join(deviation.faults) or deviation.note
    return PrecisionReport(
        name,
        precision,
        not deviation.faults,
        len(graph),
        latency_ms,
        deviation.median_deg,
        deviation.p95_deg,
        deviation.changed,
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
