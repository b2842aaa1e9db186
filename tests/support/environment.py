"""What to do when the machine lacks something that a test needs."""

import os

import pytest

import vkplan


def unavailable(reason):
    """Skip the test, except in CI, which installs everything and must not pass by skipping."""
    if os.environ.get("CI") == "true":
        pytest.fail(f"CI must not skip: {reason}", pytrace=False)
    pytest.skip(reason)


def require_matrices():
    if not vkplan.devices()[0].fragments:
        unavailable("the device has no cooperative matrices")
