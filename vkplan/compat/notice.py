"""Telling the user why a run takes long."""

import logging
from contextlib import ExitStack

from vkplan.compat.coverage import Feeds
from vkplan.progress import printable, progress_line
from vkplan.request.types import Progress

_MOST_INPUTS = 3


class Notice(ExitStack):
    """For one run: a line in the log before its first compilation, and progress on a terminal until the block ends."""

    def __init__(self, model: str, feeds: Feeds, is_quiet: bool) -> None:
        super().__init__()
        self._model, self._feeds, self._log = printable(model), feeds, logging.getLogger("vkplan")
        self._is_quiet = is_quiet
        self._has_waited = self._has_compiled = False
        self._progress: Progress | None = None

    def waiting(self) -> None:
        if not (self._is_quiet or self._has_waited):
            self._has_waited = True
            self._log.warning("vkplan is waiting for another session to compile %s", self._model)

    def compiling(self) -> Progress | None:
        if not (self._is_quiet or self._has_compiled):
            self._has_compiled = True
            self._log.warning("vkplan is compiling %s%s; later runs will reuse the plan", self._model, self._shapes())
            if draw := self.enter_context(progress_line()):
                self._progress = lambda stage, done, total: draw(f"compiling {self._model}: {stage}", done, total)
        return self._progress

    def _shapes(self) -> str:
        shapes = [f"{printable(name)} {list(value.shape)}" for name, value in self._feeds.items() if value is not None]
        more = f" and {len(shapes) - _MOST_INPUTS} more" * (len(shapes) > _MOST_INPUTS)
        return f" for {', '.join(shapes[:_MOST_INPUTS])}{more}" * bool(shapes)
