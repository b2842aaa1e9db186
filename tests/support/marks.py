"""Sharing a test's cases between CI and the slow suite."""

import pytest


def slow(*values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def seeds(quick, total):
    """From 0 up to `total`, of which CI takes the first few."""
    return [*range(quick), *slow(*range(quick, total))]
