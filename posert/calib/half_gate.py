"""The gate's test of FP16."""

from collections.abc import Mapping

import numpy as np

from posert.backends.cpu import CpuRunner
from posert.calib.comparators import Comparator, too_little_evidence
from posert.calib.reports import make_report
from posert.graphs.editor import Editor
from posert.graphs.half import to_half
from posert.model.manifest import PrecisionReport

_HALF_HEADROOM = 16_000  # FP16 ends at 65,504, and ranges leave out the rarest peaks


def gate_half(name: str, graph: bytes, ranges: Mapping[str, float], comparator: Comparator) -> PrecisionReport:
    """A CPU computes FP16 graphs in wider registers, so overflow is judged from the measured ranges."""
    editor, half = Editor(graph), to_half(graph)
    weights = {
        key: float(np.abs(editor.array(key)).max(initial=0))
        for key, each in editor.constants.items()
        if each.data_type == 1
    }
    read = Editor(half).consumers
    halved = [(key, value) for key, value in (weights | dict(ranges)).items() if f"{key}.half" in read]
    tensor, largest = max(halved, key=lambda item: item[1], default=("", 0.0))
    if not largest < _HALF_HEADROOM:
        return PrecisionReport(
            name, "fp16", False, len(graph) // 2, note=f"{tensor} reaches {largest:.3g}, which overflows FP16"
        )
    if reason := too_little_evidence(comparator):
        return PrecisionReport(name, "fp16", False, len(graph) // 2, note=reason)
    return make_report(name, "fp16", half, comparator(CpuRunner(half)))
