"""The gate: a precision is offered only if its answers stay close to FP32's, on samples that did not calibrate it."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

from msgspec import structs

from posert.backends.cpu import CpuRunner
from posert.calib import quantise
from posert.calib.comparators import comparator_for
from posert.calib.half_gate import gate_half
from posert.calib.int8_search import gate_int8
from posert.calib.reports import cpu_latency_ms
from posert.calib.samples import Samples
from posert.model.manifest import PrecisionReport
from posert.model.model import Model

_log = logging.getLogger(__name__)


def gate(
    model: Model, samples: Mapping[str, Samples], precisions: Sequence[str], stored: Mapping[str, Samples]
) -> Model:
    """Return the model with new verdicts on some precisions, and the INT8 graphs that passed.

    `stored` samples, from training, are a second test for what was calibrated on other data.
    """
    reports = {(report.network, report.precision): report for report in model.settings.verdicts}
    kept = dict(model.graphs)
    for name in model.networks:
        graph, (calibration, held_out) = model.graphs[name, "fp32"], samples[name].halves()
        exact, inputs = CpuRunner(graph), model.inputs(name, calibration.images)
        reports[name, "fp32"] = PrecisionReport(name, "fp32", True, len(graph), cpu_latency_ms(exact, inputs))
        if not precisions:
            continue
        second = stored[name] if name in stored else (held_out if len(held_out) else calibration).at_full_contrast()
        comparators = [
            comparator_for(model, name, each, exact) for each in (held_out if len(held_out) else calibration, second)
        ]
        ranges = quantise.activation_ranges(graph, inputs)
        if "fp16" in precisions:
            reports[name, "fp16"] = gate_half(name, graph, ranges, comparators[0])
        if "int8" in precisions:
            _log.info("Calibrating the %s network on %d samples", name, len(calibration))
            reports[name, "int8"], kept[name, "int8"] = gate_int8(name, graph, ranges, comparators, exact, inputs)
            if not reports[name, "int8"].passed:
                del kept[name, "int8"]
    ordered = tuple(
        reports[key] for name in model.networks for kind in ("fp32", "fp16", "int8") if (key := (name, kind)) in reports
    )
    return replace(model, graphs=kept, settings=structs.replace(model.settings, verdicts=ordered))
