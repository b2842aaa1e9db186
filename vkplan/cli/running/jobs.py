"""From `-i` and `-o` to the files that each piece of work reads and writes. None of them writes what another reads."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from vkplan.cli.files.suffixes import written_kind
from vkplan.cli.inputs import Reader, Source
from vkplan.cli.parsing import named_path
from vkplan.cli.running.folders import Identity, contents_of, identity
from vkplan.cli.running.naming import Naming, place_key, told_apart
from vkplan.cli.running.outputs import Destination
from vkplan.request import checks
from vkplan.request.checks import listing
from vkplan.runtime.format.errors import Error, InputError


@dataclass(eq=False)
class Job:
    """One file with its partners, and what became of it."""

    sources: list[Source]
    destinations: list[Destination] = field(default_factory=list)
    error: BaseException | None = None
    frames: int = 0
    summaries: list[dict[str, Any]] = field(default_factory=list)

    @property
    def label(self) -> str:
        return str(self.sources[0].path) if self.sources else ""


@dataclass(frozen=True)
class Outputs:
    files: list[Destination]
    folders: list[Destination]


def parse_outputs(arguments: Sequence[str], names: Sequence[str], from_folder: bool, naming: Naming) -> Outputs:
    outputs = Outputs([], [])
    for text in arguments:
        name, path = named_path(text, names)
        chosen = tuple(names) if name is None else (name,)
        is_folder = os.path.isdir(path) or text.endswith(("/", os.sep)) or (from_folder and not written_kind(path))
        if name is None and "=" in text and is_folder and not os.path.exists(path) and "=" in path.parts[0]:
            raise Error(f"there is no output {text.rpartition('=')[0]!r}; the outputs are {listing(names)}")
        if from_folder and not is_folder:
            raise Error(f"the input is a folder, so the output must be one, and not '{path}'")
        if not is_folder and not written_kind(path):
            raise Error(
                f"cannot tell what to write to '{path}'; end its name in .npz, .npy, an image's or a video's suffix, "
                "or / for a folder"
            )
        suffix = (naming.format or ".npz") if is_folder else path.suffix.lower()
        if suffix != ".npz" and len(chosen) != 1:
            holder = f"a {suffix}" if is_folder else f"'{path}'"
            raise Error(f"{holder} can hold one output; choose it with -o NAME=FILE from {listing(names)}")
        (outputs.folders if is_folder else outputs.files).append(Destination(chosen, path))
    if naming.format and not outputs.folders:
        raise Error("--format is for results that go to a folder; a file's suffix gives its own")
    return outputs


def jobs_in(folders: Sequence[Source], outputs: Outputs) -> tuple[list[Job], list[Path]]:
    """A job for each file of the first folder, with its namesakes in the others; and the files that are no inputs."""
    for output in outputs.folders:
        if identity(output.path) in [identity(folder.path) for folder in folders]:
            raise Error(f"cannot write to '{output.path}': it is the folder that this command reads")
    first, *others = folders
    apart = [*(output.path for output in outputs.folders), *(folder.path for folder in folders)]
    contents = contents_of(first.path, apart)
    jobs = [Job([Source(first.name, path)]) for path in contents.files]
    for other in others:
        by_stem = defaultdict(list)
        for path in contents_of(other.path, apart).files:
            by_stem[path.relative_to(other.path).with_suffix("")].append(path)
        for job in jobs:
            own = job.sources[0].path
            namesakes = by_stem[own.relative_to(first.path).with_suffix("")]
            partners = [path for path in namesakes if path.name == own.name] or namesakes
            job.sources += [Source(other.name, path) for path in partners]
            if len(partners) != 1:
                job.error = InputError(f"'{other.path}' has {len(partners) or 'no'} files of that name, and needs one")
    jobs += [Job([Source(first.name, path)], error=InputError(why)) for path, why in contents.unreadable.items()]
    if not jobs:
        raise InputError(f"there is no picture, video or array in '{first.path}'")
    return jobs, contents.others


def assign_destinations(
    jobs: Sequence[Job], root: Path, outputs: Outputs, naming: Naming, reader: Reader, also_read: Iterable[Path]
) -> None:
    """Results lie in each output folder as their sources do under `root`. A job that would do harm gets an error."""
    read = {identity(path) for path in [*also_read, *(source.path for job in jobs for source in job.sources)]}
    jobs = [job for job in jobs if not job.error]
    taken: dict[str, Job] = {}
    for output in outputs.files:
        checks.destination(output.path)
        _assign(jobs[0], output, read, taken, os.path.realpath(output.path))
    for folder in outputs.folders:
        leads = [job.sources[0] for job in jobs]
        files = [lead.path.relative_to(root) for lead in leads]
        suffixes = [naming.suffix(folder.names, lead.path, partial(reader.slot, lead)) for lead in leads]
        try:
            folder.path.mkdir(parents=True, exist_ok=True)
            key = place_key(folder.path)
        except OSError as error:
            raise Error(f"cannot write to the folder '{folder.path}': {error.strerror}") from error
        for job, path in zip(jobs, told_apart(folder.path, files, suffixes, key), strict=True):
            _assign(job, Destination(folder.names, path), read, taken, key(path))


def _assign(job: Job, to: Destination, read: Collection[Identity | None], taken: dict[str, Job], place: str) -> None:
    if os.path.isfile(to.path) and identity(to.path) in read:
        job.error = Error(f"cannot write '{to.path}': it is what this command reads")
    elif place in taken:
        other = "another output" if taken[place] is job else f"the result of '{taken[place].label}'"
        job.error = Error(f"cannot write '{to.path}': {other} goes there")
    else:
        taken[place] = job
        job.destinations.append(to)
