"""A plan, loaded on a device."""

import threading
import weakref
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from vkplan.runtime import advice
from vkplan.runtime.destinations import Destinations
from vkplan.runtime.device import Device, Scope
from vkplan.runtime.driver_check import DriverCheck
from vkplan.runtime.format.errors import DeviceError, Error, PlanError
from vkplan.runtime.format.file import PlanFile
from vkplan.runtime.format.validation import validate
from vkplan.runtime.frame import Frame
from vkplan.runtime.memory import Array
from vkplan.runtime.plan import Plan
from vkplan.runtime.profile import Profile, check_settings, measure
from vkplan.runtime.program import hoist_checks
from vkplan.runtime.progress import Progress
from vkplan.runtime.resources import Shared
from vkplan.runtime.signature import Signature, as_array
from vkplan.runtime.state import Contents, KeptState, check_state_names
from vkplan.runtime.state_memory import StateMemory
from vkplan.runtime.tensors import DeviceTensor, Pool, checked_form
from vkplan.runtime.tiling.tiled_run import TiledRun
from vkplan.runtime.variants import load_first_fit

MAX_IN_FLIGHT = 3  # one being filled, one running and one being read
_NO_NAMES: Collection[str] = ()


class Session:
    """A plan that is ready to run. Threads may share it; their runs take turns.

    `device` and `variant` are as for `load`.
    """

    def __init__(
        self, plan: Plan | PlanFile[Plan], device: int | str | None = None, variant: str | None = None
    ) -> None:
        if isinstance(plan, Plan):
            validate(plan)
        elif not isinstance(plan, PlanFile):
            raise PlanError(f"a Session takes a Plan, not {type(plan).__name__}; load opens a plan file")
        load_first_fit(plan, variant, device, partial(self._load, plan))

    def _load(self, whole: Plan | PlanFile[Plan], plan: Plan, device: Device) -> None:
        """Become a session of one variant. A failure frees all that it took."""
        self._steps, checks = hoist_checks(plan)
        self._signature = Signature(plan, checks)
        self._destinations = Destinations(plan, self._signature)
        self._device, check = device, DriverCheck(whole, plan, device.adapter)
        self.inputs, self.outputs, self.target = plan.inputs, plan.outputs, self._device.target
        self.states, self.variant = plan.states, plan.target.name
        self._lock = threading.RLock()
        self._host_pool, self._device_pool = Pool(self._device, "host"), Pool(self._device, "device")
        self._scope = Scope(self._device)
        self._frames: list[Frame] = []
        self._in_flight: deque[Run] = deque()
        self._blended: set[object] = set()  # the axes that have been warned of
        self._closed = ""  # why, once it is
        pools = (self._host_pool, self._device_pool)
        self._release = weakref.finalize(self, _release, self._device, self._scope, self._frames, pools)
        self._release.atexit = False
        try:
            self._shared = Shared(self._scope, plan)
            self._add_frame().set_up()
            self._state = (
                KeptState(plan, StateMemory(self._scope, self._shared, self._device_pool)) if plan.states else None
            )
            if check.is_due:
                check.make(self.run)
                self.reset()
                self._shared.runs_started = 0
        except BaseException:
            self._release()
            raise

    def run(
        self, inputs: Mapping[str, Any], *, on_device: Collection[str] = (), out: Mapping[str, Array] | None = None
    ) -> dict[str, Any]:
        """Run the plan and return its outputs by name, in the model's order. They belong to the caller.

        Outputs named in `on_device` come back as DeviceTensors. Those named in `out` are written to its arrays.
        """
        if self._device.inherited:  # as `_turn` does, without its call
            self._device.check_process()
        with self._lock:
            frame, contents = self._start(inputs, on_device, out)
            try:
                frame.batch.wait()
                outputs = frame.copy_out()
            except BaseException:
                self._recover(frame)
                raise
            frame.release()
            if self._state and contents:
                self._state.contents = contents
            return outputs

    def submit(
        self, inputs: Mapping[str, Any], *, on_device: Collection[str] = (), out: Mapping[str, Array] | None = None
    ) -> "Run":
        """Start a run, as `run` does, without waiting for its end. If too many are in flight, wait for the oldest.

        With state, one is too many: a run needs to know whether the one before it succeeded.
        """
        with self._turn():
            run = Run(self, *self._start(inputs, on_device, out))
            self._in_flight.append(run)
            return run

    def run_tiled(
        self,
        inputs: Mapping[str, Any],
        *,
        overlap: int | None = None,
        out: Mapping[str, Array] | None = None,
        progress: Progress | None = None,
    ) -> dict[str, Any]:
        """As `run`, but an input that is larger than the plan takes is cut into tiles, whose outputs are joined.

        They join exactly, or else this raises. With an `overlap`, in elements of the input, such tiles are blended.
        `progress` is called with "tiles", how many are done and how many there are.
        """
        tiled = TiledRun(self._shared.plan, self._signature, inputs, overlap)
        if not tiled.cuts:
            return self.run(inputs, out=out)
        self._destinations.accept((), out, None)
        with self._turn():
            self._check_open()
            tiled.warn(self._blended)
            return tiled.run(self.submit, self._host_pool, out or {}, progress)

    def reset(self) -> None:
        """Empty the state, or make it zeros where its size is fixed."""
        with self._turn(), self._idle_frame():
            if self._state:
                self._state.reset()

    def get_state(self) -> dict[str, Array]:
        """A copy of the state, by input name."""
        with self._turn(), self._idle_frame():
            return self._state.get() if self._state else {}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Replace the whole state with what `get_state` gave, or with other arrays that fit."""
        with self._turn(), self._idle_frame():
            if self._state:
                self._state.set(state)
            else:
                check_state_names(state, [])

    def empty(self, shape: int | Sequence[int], dtype: DTypeLike = np.float32) -> Array:
        """Make an array that the device reads in place as an input, and writes in place when it is given in `out`."""
        shape, dtype = checked_form(shape, dtype)
        with self._turn():
            self._check_open()
            pool = Pool(self._device, "host")  # its own, so that it takes nothing from the allowance for outputs
            return pool.array(shape, dtype)

    def to_device(self, value: Any) -> DeviceTensor:
        """Copy an array to the device, keeping its type."""
        array = as_array(value, "the value")
        with self._turn():
            self._check_open()
            return self._device_pool.upload(array)

    def profile(self, inputs: Mapping[str, Any], runs: int = 10, warm_up: float = 0.3) -> Profile:
        """Time the plan: medians of `runs` runs, after running it for `warm_up` seconds to raise the device's clock."""
        check_settings(runs, warm_up)
        with self._turn(), self._idle_frame() as frame:
            held = self._state.contents.held if self._state else ()
            accept = partial(self._signature.accept, inputs, held)
            if self._state:  # every run starts from the present state, and none is kept
                self._state.begin(accept()[1])
            return measure(frame, accept, len(self._shared.plan.dispatches), runs, warm_up)

    def close(self) -> None:
        """Let the runs in flight end, and free the plan's memory. Outputs and DeviceTensors stay valid."""
        if self._device.inherited:  # the memory is the parent's
            return
        with self._lock:
            self._close("the session is closed; load the plan again")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _turn(self) -> AbstractContextManager[bool]:
        self._device.check_process()
        return self._lock

    def _start(
        self, inputs: Mapping[str, Any], on_device: Collection[str], out: Mapping[str, Array] | None
    ) -> tuple[Frame, Contents | None]:
        """Also gives what the state is to become if the run succeeds."""
        if self._closed or self._device.lost:
            self._check_open()
        if (state := self._state) and self._in_flight:
            self._finish_all()
            self._check_open()
        tensors, sizes = self._signature.accept(inputs, state.contents.held if state else ())
        if on_device is not _NO_NAMES or out is not None:
            on_device = self._destinations.accept(on_device, out, sizes)
        frame = self._free_frame() if self._in_flight else self._frames[0]
        try:
            if state:
                state.begin(sizes)
            frame.copy_in(tensors, on_device)
            sizes = frame.submit(sizes, on_device, out)
            return frame, state.after(sizes) if state else None
        except BaseException:
            self._recover(frame)
            raise

    def _check_open(self) -> None:
        if self._device.lost:
            self._close(advice.for_lost_device(f"{self.target.name} was lost"))
            raise DeviceError(self._closed)
        if self._closed:
            raise Error(self._closed)

    def _add_frame(self) -> Frame:
        scope = Scope(self._device)
        try:
            frame = Frame(scope, self._shared, self._steps, self._signature, self._host_pool, self._device_pool)
        except BaseException:
            scope.close()
            raise
        self._frames.append(frame)
        return frame

    def _free_frame(self) -> Frame:
        if len(self._in_flight) >= MAX_IN_FLIGHT:
            self._in_flight[0]._finish()
            self._check_open()
        busy = [run._frame for run in self._in_flight]
        return next((frame for frame in self._frames if frame not in busy), None) or self._add_frame()

    @contextmanager
    def _idle_frame(self) -> Iterator[Frame]:
        self._finish_all()
        self._check_open()
        try:
            yield self._frames[0]
        except BaseException:
            self._recover(self._frames[0])
            raise

    def _finish_all(self) -> None:
        while self._in_flight:
            self._in_flight[0]._finish()

    def _recover(self, frame: Frame) -> None:
        frame.abandon()
        if self._device.lost:
            self._close(advice.for_lost_device(f"{self.target.name} was lost"))

    def _close(self, why: str) -> None:
        self._finish_all()
        self._closed = self._closed or why
        self._release()


def freeze_state(session: Session) -> None:
    """Have every later run start from the present state, so that one step can be timed again and again."""
    if session._state:
        session._state.is_frozen = True


def _release(device: Device, scope: Scope, frames: list[Frame], pools: tuple[Pool, Pool]) -> None:
    device.drain()
    for frame in frames:
        frame.release()
        frame.scope.close()
    frames.clear()
    for pool in pools:
        pool.close()
    scope.close()


class Run:
    """A run that `Session.submit` started."""

    def __init__(self, session: Session, frame: Frame, contents: Contents | None) -> None:
        self._session, self._frame, self._contents = session, frame, contents
        self._outcome: dict[str, Any] | Error | None = None

    def result(self) -> dict[str, Any]:
        """Wait for the run, and return its outputs or raise its error."""
        with self._session._turn():
            outcome = self._finish() if self._outcome is None else self._outcome
        if isinstance(outcome, Error):
            raise outcome
        return outcome

    def _finish(self) -> dict[str, Any] | Error:
        """An interrupt leaves the run in flight, so that it can be waited for again."""
        session = self._session
        try:
            self._frame.batch.wait()
            outputs = self._frame.copy_out()
            if session._state and self._contents:
                session._state.contents = self._contents
            self._outcome = outputs
        except Error as error:
            self._outcome = error
        session._in_flight.remove(self)
        if isinstance(self._outcome, Error):
            session._recover(self._frame)
        self._frame.release()
        return self._outcome
