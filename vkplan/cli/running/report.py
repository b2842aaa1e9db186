"""What `vkplan run` says while it works, and at the end."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vkplan.cli.inputs import Frame
from vkplan.cli.running.jobs import Job
from vkplan.cli.terminal import complain, counted, names_text, say, say_json, say_table, shape_text
from vkplan.request.types import Progress

_log = logging.getLogger("vkplan")

_COLUMNS = ["output", "type", "shape", ">min", ">mean", ">max"]


class Tally:
    """Progress in files for a folder, in frames for one clip, and in tiles for one picture."""

    def __init__(self, jobs: Sequence[Job], progress: Progress | None) -> None:
        self._places, self._progress = {job: place for place, job in enumerate(jobs)}, progress
        self._shown: tuple[str, int, int] | None = None

    def starting(self, job: Job, frame: Frame) -> None:
        clip = frame.traits and frame.traits.clip
        if len(self._places) > 1:
            self._shown = (
                job.label + (f", frame {job.frames + 1}" if clip else ""),
                self._places[job],
                len(self._places),
            )
        elif clip:
            self._shown = job.label, job.frames, max(clip.count, job.frames + 1)
        if self._progress and self._shown:
            self._progress(*self._shown)

    def within(self, stage: str, done: int, total: int) -> None:
        """The progress of one run."""
        if self._progress and self._shown:
            self._progress(f"{self._shown[0]}, {done} of {total} {stage}", *self._shown[1:])
        elif self._progress:
            self._progress(stage, done, total)


def say_failure(job: Job) -> None:
    message = str(job.error)
    complain(f"error: {message}" if f"'{job.label}'" in message else f"error: '{job.label}': {message}")


def say_passed_over(others: Sequence[Path]) -> None:
    if others:
        names = names_text([f"'{path}'" for path in others])
        _log.warning(f"passing over what is not a picture, a video or an array: {names}")


def say_one(job: Job, variant: str, as_json: bool) -> None:
    if as_json:
        say_json({"variant": variant, "outputs": job.summaries, "frames": job.frames})
        return
    say_table(_COLUMNS, map(_row, job.summaries))
    if job.frames > 1:
        say(f"\nThe ranges are over {job.frames} frames.")


def say_folder(jobs: Sequence[Job], others: Sequence[Path], variant: str, as_json: bool) -> None:
    done = [job for job in jobs if not job.error]
    if as_json:
        say_json({"variant": variant, "files": list(map(_record, jobs)), "passed_over": list(map(str, others))})
        return
    if done and not done[0].destinations:
        say_table(["file", *_COLUMNS], ([job.label, *_row(each)] for job in done for each in job.summaries))
    failed = len(jobs) - len(done)
    say(f"{counted(len(done), 'file')} done" + (f", and {failed} failed" if failed else ""))


def _row(summary: dict[str, Any]) -> list[str]:
    numbers = (f"{summary[key]:.6g}" for key in ("min", "mean", "max"))
    return [summary["name"], summary["dtype"], shape_text(summary["shape"]), *numbers]


def _record(job: Job) -> dict[str, Any]:
    if job.error:
        return {"input": job.label, "error": str(job.error), "written": [], "frames": 0, "outputs": []}
    written = [str(each.path) for each in job.destinations]
    return {"input": job.label, "error": None, "written": written, "frames": job.frames, "outputs": job.summaries}
