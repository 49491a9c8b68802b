"""The GPU backends, TensorRT and ONNX Runtime CUDA, and the device that they share."""
