"""Each backend's own variant of a stored graph."""

from posert.graphs.half import to_half
from posert.graphs.int8 import fusing_residuals, unsigned_for_cpu


def variant(graph: bytes, backend: str, precision: str) -> bytes:
    """Derive what a backend runs from the stored FP32 or INT8 graph."""
    if precision == "fp16":
        return to_half(graph)
    if precision == "int8":
        return unsigned_for_cpu(graph) if backend == "cpu" else fusing_residuals(graph)
    return graph
