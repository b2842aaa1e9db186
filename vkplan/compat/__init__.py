"""onnxruntime's interface, over plans that are compiled as they are needed."""
