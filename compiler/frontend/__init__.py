"""Lowers ONNX to the IR: the importer, and the language that the lowerings in `ops` are written in."""
