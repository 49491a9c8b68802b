"""INT8 calibration, and the accuracy gate that every precision must pass."""

import posert.backends  # noqa: F401 - it must be first to load ONNX Runtime
