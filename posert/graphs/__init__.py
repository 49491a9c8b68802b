"""ONNX rewrites: FP16, and INT8 for each backend."""
