"""The `vkplan` command."""

import atexit
import gc
import io
import logging
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from vkplan.cli import bench, compile, devices, export, inspect, run, verify
from vkplan.cli.terminal import WarningHandler, complain
from vkplan.installation import needing_all
from vkplan.runtime import advice
from vkplan.runtime.format.errors import Error
from vkplan.version import __version__

FAILED, USAGE, INTERNAL, INTERRUPTED = 1, 2, 70, 130


@click.group(
    commands=[module.command for module in (compile, run, inspect, export, devices, bench, verify)],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, prog_name="vkplan")
def vkplan() -> None:
    """Compile ONNX models ahead of time and run them on any Vulkan GPU."""


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    if arguments is None:  # the process is ours, and a compile makes many small objects but few cycles
        gc.set_threshold(20_000)
        atexit.register(gc.freeze)  # or leaving would search them all once more
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    logger, handler = logging.getLogger("vkplan"), WarningHandler()
    logger.addHandler(handler)
    try:
        sys.exit(_exit_code(arguments))
    finally:
        logger.removeHandler(handler)


def _exit_code(arguments: Sequence[str] | None) -> int:
    try:
        with needing_all("this command"), advice.speaking_for("command"):
            return int(vkplan.main(arguments, prog_name="vkplan", standalone_mode=False) or 0)
    except click.UsageError as error:
        if error.ctx and error.ctx.command is vkplan and error.message.startswith("Usage:"):
            complain(error.message)
        else:
            complain(f"error: {error.format_message()}\nSee '{error.ctx.command_path if error.ctx else 'vkplan'} -h'.")
        return USAGE
    except (click.Abort, KeyboardInterrupt):
        complain("interrupted")
        return INTERRUPTED
    except (Error, OSError) as error:
        complain(f"error: {error}")
        return FAILED
    except MemoryError:
        complain("error: this machine ran out of memory; try smaller sizes")
        return FAILED
    except Exception as error:
        if os.environ.get("VKPLAN_TRACEBACK"):
            raise
        complain(f"internal error: {error!r:.500}\nThis is a bug in vkplan; set VKPLAN_TRACEBACK=1 to see where.")
        return INTERNAL
