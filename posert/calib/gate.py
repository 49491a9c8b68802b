"""The gate: a precision is offered only if its answers stay close to FP32's, on samples that did not calibrate it."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
from msgspec import structs

from posert.arrays import Array
from posert.calib import quantise
from posert.calib.judges import Change, Judge, judge_for, too_little_evidence
from posert.calib.rounding import round_layers
from posert.calib.samples import Samples
from posert.runtime.answers import Network
from posert.runtime.backends import graphs
from posert.runtime.backends.cpu import CpuRunner
from posert.runtime.model import Model, Verdict

_HALF_HEADROOM = 16_000  # FP16 ends at 65,504, and ranges leave out the rarest peaks
_MOST_IN_FLOAT = 0.5
_SENSITIVITY_BYTES = 400_000

_log = logging.getLogger(__name__)


def gate(
    model: Model, samples: Mapping[str, Samples], precisions: Sequence[str], stored: Mapping[str, Samples]
) -> Model:
    """Return the model with new verdicts on some precisions, and the INT8 graphs that passed.

    `stored` samples, from training, are a second test for what was calibrated on other data.
    """
    verdicts = {(verdict.network, verdict.precision): verdict for verdict in model.settings.verdicts}
    kept = dict(model.graphs)
    for name in model.networks:
        graph, (calibration, held_out) = model.graphs[name, "fp32"], samples[name].halves()
        exact, inputs = CpuRunner(graph), model.inputs(name, calibration.images)
        verdicts[name, "fp32"] = Verdict(name, "fp32", True, len(graph), _latency_ms(exact, inputs))
        if not precisions:
            continue
        second = stored[name] if name in stored else (held_out if len(held_out) else calibration).at_full_contrast()
        judges = [judge_for(model, name, each, exact) for each in (held_out if len(held_out) else calibration, second)]
        ranges = quantise.activation_ranges(graph, inputs)
        if "fp16" in precisions:
            verdicts[name, "fp16"] = _gate_half(name, graph, ranges, judges[0])
        if "int8" in precisions:
            _log.info("Calibrating the %s network on %d samples", name, len(calibration))
            verdicts[name, "int8"], kept[name, "int8"] = _gate_int8(name, graph, ranges, judges, exact, inputs)
            if not verdicts[name, "int8"].passed:
                del kept[name, "int8"]
    ordered = tuple(
        verdicts[key]
        for name in model.networks
        for kind in ("fp32", "fp16", "int8")
        if (key := (name, kind)) in verdicts
    )
    return replace(model, graphs=kept, settings=structs.replace(model.settings, verdicts=ordered))


def _verdict(name: str, precision: str, graph: bytes, change: Change, latency_ms: float | None = None) -> Verdict:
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


def _gate_half(name: str, graph: bytes, ranges: Mapping[str, float], judge: Judge) -> Verdict:
    """A CPU computes FP16 graphs in wider registers, so overflow is judged from the measured ranges."""
    editor, half = graphs.Editor(graph), graphs.to_half(graph)
    weights = {
        key: float(np.abs(editor.array(key)).max(initial=0))
        for key, each in editor.constants.items()
        if each.data_type == 1
    }
    read = graphs.Editor(half).consumers
    halved = [(key, value) for key, value in (weights | dict(ranges)).items() if f"{key}.half" in read]
    tensor, largest = max(halved, key=lambda item: item[1], default=("", 0.0))
    if not largest < _HALF_HEADROOM:
        return Verdict(
            name, "fp16", False, len(graph) // 2, note=f"{tensor} reaches {largest:.3g}, which overflows FP16"
        )
    return _verdict(name, "fp16", half, judge(CpuRunner(half)))


def _gate_int8(
    name: str, graph: bytes, ranges: Mapping[str, float], judges: Sequence[Judge], exact: Network, inputs: list[Array]
) -> tuple[Verdict, bytes]:
    """Quantise everything; while that fails, give the most sensitive layers back their precision."""
    if reason := too_little_evidence(judges[0]):
        return Verdict(name, "int8", False, 0, note=reason), b""
    judges = [judge for judge in judges if not too_little_evidence(judge)]
    layers = quantise.layers(graph)
    rounded = round_layers(graph, inputs, layers)

    def build(chosen: list[str]) -> bytes:
        return quantise.quantise(graph, ranges, {layer: rounded[layer] for layer in chosen})

    spared, order = 0, layers
    while True:
        candidate, matched = _matched_to_codebook(build(order[spared:]), exact, inputs)
        change = _worst_change(candidate, judges)
        if not change.faults or max(2 * spared, 1) > _MOST_IN_FLOAT * len(layers):
            break
        if not spared:
            _log.info("All in INT8 gives %s; looking for sensitive layers", ", ".join(change.faults))
            order = sorted(layers, key=partial(_harm, build, exact, inputs), reverse=True)
        spared = max(2 * spared, 1)
    notes = [change.note, matched, f"{spared} of {len(layers)} layers kept in float" * (spared > 0)]
    change = change._replace(note="; ".join(filter(None, notes)))
    return _verdict(name, "int8", candidate, change, _latency_ms(_on_cpu(candidate), inputs)), candidate


def _on_cpu(int8_graph: bytes) -> CpuRunner:
    return CpuRunner(graphs.variant(int8_graph, "cpu", "int8"))


def _worst_change(int8_graph: bytes, judges: Sequence[Judge]) -> Change:
    """Judge the graph as a CPU runs it, and with the arithmetic that TensorRT would use."""
    on_cpu, as_tensorrt = _on_cpu(int8_graph), CpuRunner(graphs.variant(int8_graph, "tensorrt", "int8"), literal=True)
    changes = []
    for judge, network in product(judges, (on_cpu, as_tensorrt)):
        changes.append(judge(network))
        if changes[-1].faults:
            return changes[-1]
    return changes[0]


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


def _latency_ms(network: Network, inputs: list[Array]) -> float:
    """Time one sample on this CPU."""
    times, one = list[float](), [array[:1] for array in inputs]
    while len(times) < 3 or (len(times) < 30 and sum(times) < 0.3):
        began = time.perf_counter()
        network(*one)
        times.append(time.perf_counter() - began)
    return float(np.median(times) * 1000)
