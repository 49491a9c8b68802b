"""Searching for an INT8 graph that passes the gate."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import product

import numpy as np

from posert.arrays import Array, Network
from posert.backends.cpu import CpuRunner
from posert.calib import quantise
from posert.calib.comparators import Comparator, too_little_evidence
from posert.calib.deviation import Deviation
from posert.calib.reports import cpu_latency_ms, make_report
from posert.calib.rounding import round_layers
from posert.graphs.variants import for_cpu, for_tensorrt
from posert.model.manifest import PrecisionReport

_MOST_IN_FLOAT = 0.5
_SENSITIVITY_BYTES = 400_000

_log = logging.getLogger(__name__)


def gate_int8(
    name: str,
    graph: bytes,
    ranges: Mapping[str, float],
    comparators: Sequence[Comparator],
    exact: Network,
    inputs: list[Array],
) -> tuple[PrecisionReport, bytes]:
    """Quantise everything; while that fails, give the most sensitive layers back their precision."""
    if reason := too_little_evidence(comparators[0]):
        return PrecisionReport(name, "int8", False, 0, note=reason), b""
    comparators = [comparator for comparator in comparators if not too_little_evidence(comparator)]
    layers = quantise.layers(graph)
    rounded = round_layers(graph, inputs, layers)

    def build(chosen: list[str]) -> bytes:
        return quantise.quantise(graph, ranges, {layer: rounded[layer] for layer in chosen})

    spared, order = 0, layers
    while True:
        candidate, matched = _matched_to_codebook(build(order[spared:]), exact, inputs)
        deviation = _worst_deviation(candidate, comparators)
        if not deviation.faults or max(2 * spared, 1) > _MOST_IN_FLOAT * len(layers):
            break
        if not spared:
            _log.info("All in INT8 gives %s; looking for sensitive layers", ", ".join(deviation.faults))
            order = sorted(layers, key=partial(_harm, build, exact, inputs), reverse=True)
        spared = max(2 * spared, 1)
    notes = [deviation.note, matched, f"{spared} of {len(layers)} layers kept in float" * (spared > 0)]
    deviation = deviation._replace(note="; ".join(filter(None, notes)))
    return make_report(name, "int8", candidate, deviation, cpu_latency_ms(_on_cpu(candidate), inputs)), candidate


def _on_cpu(int8_graph: bytes) -> CpuRunner:
    return CpuRunner(for_cpu(int8_graph, "int8"))


def _worst_deviation(int8_graph: bytes, comparators: Sequence[Comparator]) -> Deviation:
    """Judge the graph as a CPU runs it, and with the arithmetic that TensorRT would use."""
    on_cpu, as_tensorrt = _on_cpu(int8_graph), CpuRunner(for_tensorrt(int8_graph, "int8"), literal=True)
    deviations = []
    for comparator, network in product(comparators, (on_cpu, as_tensorrt)):
        deviations.append(comparator(network))
        if deviations[-1].faults:
            return deviations[-1]
    return deviations[0]


def _matched_to_codebook(int8_graph: bytes, exact: Network, inputs: list[Array]) -> tuple[bytes, str]:
    """Measure how well quantised descriptors match exact ones, and correct them if a map clearly helps."""
    runner = _on_cpu(int8_graph)
    if "descriptor" not in runner.outputs:
        return int8_graph, ""
    quantised, wanted = runner(*inputs)["descriptor"], exact(*inputs)["descriptor"]
    cosine = float((quantised * wanted).sum(1).mean())
    if cosine < 0.995:
        mapped = quantise.with_descriptor_map(int8_graph, quantised[::2], wanted[::2])
        better = float((_on_cpu(mapped)(inputs[0][1::2])["descriptor"] * wanted[1::2]).sum(1).mean())
        if 1 - better < 0.7 * (1 - cosine):
            return mapped, f"descriptor cosine {cosine:.4f}, corrected to {better:.4f}"
    return int8_graph, f"descriptor cosine {cosine:.4f}"


def _harm(build: Callable[[list[str]], bytes], exact: Network, inputs: list[Array], layer: str) -> float:
    """Return the error that quantising one layer alone causes, on calibration samples."""
    few = [array[: max(_SENSITIVITY_BYTES // inputs[0][0].nbytes, 4)] for array in inputs]
    found, wanted = CpuRunner(build([layer]), literal=True)(*few), exact(*few)
    smooth = wanted.keys() - {"angles", "boxes", "classes"}
    return float(
        sum(np.square(found[key] - wanted[key]).sum() / (np.square(wanted[key]).sum() + 1e-9) for key in smooth)
    )
