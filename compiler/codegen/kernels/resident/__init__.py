"""Convolutions on tensor cores whose weights stay in registers: narrow groups, and first layers.

`blocks` recognises, `schedule` emits, and `choice` prices and chooses.
"""
