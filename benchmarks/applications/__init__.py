"""Published packages that call ONNX Runtime, each run unchanged on it and on tensorweld."""
