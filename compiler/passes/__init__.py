"""Rewrites of the graph that hold for any device, a file for each."""
