"""What inference needs of `onnxruntime.transformers`, where the real package is not installed."""
