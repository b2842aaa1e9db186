"""What to do when the machine lacks something that a test needs."""

import os

import pytest


def unavailable(reason):
    """Skip the test, except in CI, which installs everything and must not pass by skipping."""
    if os.environ.get("CI") == "true":
        pytest.fail(f"CI must not skip: {reason}", pytrace=False)
    pytest.skip(reason)
