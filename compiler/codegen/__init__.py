"""Turns scheduled nodes into GLSL, SPIR-V and the steps of a plan."""
