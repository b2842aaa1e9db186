"""Compile ONNX models ahead of time and run them on any Vulkan GPU."""
