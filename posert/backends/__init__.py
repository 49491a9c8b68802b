"""A backend only runs a graph: TensorRT, ONNX Runtime CUDA and ONNX Runtime CPU."""

import os
from importlib import import_module

# ONNX Runtime's wheels report usage to Microsoft unless this is set as they load. The user's own setting stands.
_is_set = "ORT_DISABLE_TELEMETRY" in os.environ
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
try:
    import_module("onnxruntime")
finally:
    if not _is_set:
        del os.environ["ORT_DISABLE_TELEMETRY"]
