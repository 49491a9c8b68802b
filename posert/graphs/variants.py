"""What each library runs, derived from the stored FP32 or INT8 graph."""

from posert.graphs.half import to_half
from posert.graphs.int8 import fusing_residuals, unsigned_for_cpu
from posert.graphs.repairs import at_cuda_opset, within_tensorrt_rules
from posert.graphs.upsampling import gathering_upsamples


def for_cpu(graph: bytes, precision: str) -> bytes:
    """Return ONNX Runtime's variant for a CPU."""
    if precision == "int8":
        return gathering_upsamples(unsigned_for_cpu(graph))
    return to_half(graph) if precision == "fp16" else graph


def for_tensorrt(graph: bytes, precision: str) -> bytes:
    """Return TensorRT's variant."""
    return within_tensorrt_rules(_for_gpu(graph, precision))


def for_onnx_cuda(graph: bytes, precision: str) -> bytes:
    """Return ONNX Runtime's variant for CUDA."""
    return at_cuda_opset(_for_gpu(graph, precision))


def _for_gpu(graph: bytes, precision: str) -> bytes:
    return fusing_residuals(graph) if precision == "int8" else to_half(graph) if precision == "fp16" else graph
