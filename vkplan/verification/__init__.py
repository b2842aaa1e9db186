"""Comparing a plan with onnxruntime, and finding where and why they differ."""
