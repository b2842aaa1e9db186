"""What `vkplan run` does to a file: read its frames, run the plan on each, and write the results."""

from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack
from dataclasses import dataclass

from vkplan.cli.files.images import ImageOptions
from vkplan.cli.files.suffixes import holds_alpha
from vkplan.cli.inputs import Frame, merged
from vkplan.cli.running.batch import Batch, check_given
from vkplan.cli.running.conveyor import Results
from vkplan.cli.running.jobs import Job
from vkplan.cli.running.outputs import writing
from vkplan.cli.running.summary import Summary
from vkplan.runtime.memory import Array
from vkplan.runtime.session import Session
from vkplan.samples import with_state_set


@dataclass(frozen=True)
class FileWork:
    batch: Batch
    session: Session
    run: Callable[[dict[str, Array]], dict[str, Array]]
    starting: Callable[[Job, Frame], None]
    image: ImageOptions
    span: tuple[float, float] | None

    def read(self, job: Job) -> Generator[Frame]:
        keep_alpha = any(holds_alpha(each.path) for each in job.destinations)
        return self.batch.reader.frames(job.sources, keep_alpha)

    def compute(self, job: Job, frame: Frame) -> dict[str, Array]:
        self.starting(job, frame)
        inputs, names = merged([self.batch.common, frame.inputs]), [port.name for port in self.session.inputs]
        check_given(names, inputs)
        if self.session.states and not job.frames:  # each file starts afresh, or from the state that was given
            self.session.reset()
            with_state_set(self.session, inputs)
        return self.run({name: inputs[name] for name in names})

    def write(self, job: Job, frames: Iterable[Results]) -> None:
        summaries: dict[str, Summary] = {}
        with ExitStack() as stack:
            sinks = [stack.enter_context(writing(each, self.image, self.span)) for each in job.destinations]
            for results, traits in frames:
                for sink in sinks:
                    sink(results, traits)
                for name in results:
                    summaries.setdefault(name, Summary(name)).add(results[name])
                del results  # a picture is encoded after the loop, and by then its floats can go
        job.summaries = [summary.report() for summary in summaries.values()]
