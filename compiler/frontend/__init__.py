"""Lowers ONNX to the IR, with a file for each operator family."""
