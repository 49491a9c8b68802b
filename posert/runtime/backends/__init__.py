"""A backend only runs a graph: TensorRT, ONNX Runtime CUDA and ONNX Runtime CPU."""
