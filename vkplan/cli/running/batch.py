"""All that one `vkplan run` is to do, worked out before the plan is loaded."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from vkplan.cli.files.arrays import check_readable
from vkplan.cli.files.suffixes import Kind, kind_of
from vkplan.cli.inputs import Reader, merged
from vkplan.cli.running.jobs import Job, assign_destinations, jobs_in, parse_outputs
from vkplan.cli.running.naming import Naming
from vkplan.request.checks import listing
from vkplan.runtime.format.errors import Error, InputError
from vkplan.runtime.memory import Array
from vkplan.samples import Slot


@dataclass(frozen=True)
class Batch:
    jobs: list[Job]
    reader: Reader
    common: dict[str, Array]  # the inputs that are the same in every run
    given: list[Path]
    is_folder: bool
    others: list[Path]  # the folder's files that are no inputs


def check_given(needed: Sequence[str], given: Collection[str]) -> None:
    if missing := [name for name in needed if name not in given]:
        raise InputError(f"missing input {listing(missing)}; give each with -i NAME=FILE")


def batch_of(
    inputs: Sequence[str],
    outputs: Sequence[str],
    slots: Sequence[Slot],
    needed: Sequence[str],
    naming: Naming,
    plan_file: Path,
) -> Batch:
    """`slots` are those of the inputs and the state, and `needed` names the inputs."""

    def reader_without(names: Collection[str | None]) -> Reader:
        return Reader(slots, naming.image, [name for name in needed if name not in names] or needed)

    given = list(map(reader_without(()).source, inputs))
    folders = [source for source in given if os.path.isdir(source.path)]
    wanted = parse_outputs(outputs, list(naming.outputs), bool(folders), naming)
    leading = folders or [source for source in given if kind_of(source.path) is not Kind.ARRAYS] or given[:1]
    rest = [source for source in given if not any(source is each for each in leading)]
    named = [source.name for source in given]
    common = merged(map(reader_without(named).still, rest))
    reader = reader_without([*named, *common])
    if folders:
        jobs, others = jobs_in(folders, wanted)
        leads = [job.sources for job in jobs if not job.error]
    else:
        jobs, others, leads = [Job(leading)], [], [leading]
        for source in leading:
            check_readable(source.path)
    if leads and not any(kind_of(source.path) is Kind.ARRAYS for sources in leads for source in sources):
        check_given(needed, [*common, *(reader.slot(source).name for source in leads[0])])  # once, not for each file
    if wanted.folders and not leading:
        raise Error("results in a folder are named after their inputs, and there is none; name a file with -o")
    root = folders[0].path if folders else leading[0].path.parent if leading else Path()
    paths = [source.path for source in given]
    assign_destinations(jobs, root, wanted, naming, reader, [plan_file, *paths])
    if jobs[0].error and not folders:
        raise jobs[0].error
    return Batch(jobs, reader, common, paths, bool(folders), others)
