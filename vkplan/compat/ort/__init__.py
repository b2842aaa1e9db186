"""The parts of onnxruntime's Python package besides its session, and the patch that puts them in its place."""
