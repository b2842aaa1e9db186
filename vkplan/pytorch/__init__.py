"""PyTorch's modules and graphs, by way of its ONNX exporter. Nothing imports these files until there is one."""
