"""Scripts that need a process of their own, because they fork or might crash."""

import os
import subprocess
import sys
from pathlib import Path
from unittest import mock


def run_script(source, *arguments):
    """Returns what it printed. It can import `support`."""
    paths = filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    command = [sys.executable, "-X", "faulthandler", "-c", source, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=120)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def run_tests(environment, *arguments):
    """Run pytest with these variables added, such as those of another driver. Some test must pass, and none fail."""
    with mock.patch.dict(os.environ, environment):
        report = run_script("import pytest, sys; sys.exit(pytest.main())", "-q", "-pno:cacheprovider", *arguments)
    assert " passed" in report, report
