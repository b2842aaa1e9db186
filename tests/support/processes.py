"""Scripts that need a process of their own, because they fork or might crash."""

import os
import subprocess
import sys
from pathlib import Path


def run_script(source, *arguments):
    """Returns what it printed. It can import `support`."""
    paths = filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    command = [sys.executable, "-X", "faulthandler", "-c", source, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=120)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
