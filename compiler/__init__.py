"""Turns an ONNX model into a plan. Needs no GPU."""
