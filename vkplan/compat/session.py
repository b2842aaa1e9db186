"""onnxruntime's InferenceSession."""

from __future__ import annotations

import logging
import os
import sys
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal

from vkplan.compat.ort import errors
from vkplan.compat.ort.binding import IOBinding
from vkplan.compat.ort.defaults import DEFAULTS, ERROR
from vkplan.compat.ort.described import Described
from vkplan.compat.ort.errors import Fail, also, as_onnxruntimes
from vkplan.compat.ort.options import RunOptions, SessionOptions
from vkplan.compat.ort.places import HOST, place_named
from vkplan.compat.ort.storage import Storage
from vkplan.compat.ort.trace import Trace
from vkplan.compat.ort.values import OrtValue, zeros
from vkplan.installation import needing_all
from vkplan.request.checks import listing
from vkplan.runtime.format.errors import Error, InputError

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from vkplan.compiler.api import ModelSource

_IGNORED_KEYWORDS = {"disabled_optimizers", "enable_fallback", "read_config_from_model"}


class InferenceSession(Described):
    """Runs a model at whatever sizes it is given, compiling as needed. Threads may share it.

    Whatever the `providers`, it runs on Vulkan. `device` is as for `load`; `precision`, `keep_fp32` and `tune` are as
    for `compile`. Those four default to what `patch_onnxruntime` was given.
    """

    def __init__(
        self,
        path_or_bytes: ModelSource,
        sess_options: object = None,
        providers: object = None,
        provider_options: object = None,
        *,
        device: int | str | None = None,
        precision: Literal["fp32", "fp16"] | None = None,
        keep_fp32: str | Collection[str] | None = None,
        tune: bool | None = None,
        **kwargs: object,
    ) -> None:
        with needing_all("InferenceSession, which compiles,"):
            from vkplan.compat.ort import model_files
            from vkplan.compat.ort.zip_maps import without_zip_maps
            from vkplan.compat.planner import Planner
            from vkplan.compat.pool import PlanPool
            from vkplan.feeds import Feeder

        # onnxruntime ignores every keyword that it does not know, and programs that were written for it pass some.
        if (unknown := kwargs.keys() - _IGNORED_KEYWORDS) and not DEFAULTS.is_patched:
            raise Error(f"InferenceSession has no option {listing(sorted(unknown))}")
        options, device = _as_options(sess_options), DEFAULTS.device if device is None else device
        try:
            model = model_files.read(path_or_bytes, options)
            if keep_fp32 is None:  # the patch's are for all the models of a program
                keep_fp32 = [name for name in DEFAULTS.keep_fp32 if name in model.outline.titles()]
            compiled, self._labellers = without_zip_maps(model)
            planner = Planner(
                compiled,
                device,
                precision=DEFAULTS.precision if precision is None else precision,
                keep_fp32=keep_fp32,
                tune=DEFAULTS.tune if tune is None else tune,
                seed=DEFAULTS.seed,
            )
            if options.optimized_model_filepath:  # programs load it in place of the model the next time
                model_files.write(model, options.optimized_model_filepath)
        except Error as error:
            raise as_onnxruntimes(error) from error.__cause__
        super().__init__(model, options, device)
        Described.set_providers(self, providers, provider_options)
        self._model_path = os.fspath(path_or_bytes) if isinstance(path_or_bytes, str | os.PathLike) else None
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._feeder, self._plans = Feeder(self._description), PlanPool(planner, partial(_is_quiet, options))
        self._declared_outputs = {each.name: each for each in self._description.outputs}
        self._fed_back: set[str] = set()  # the outputs whose last OrtValue went into a run, and was not read
        self._trace = Trace(options.profile_file_prefix) if options.enable_profiling else None
        self._profiling_start_time_ns = self._trace.start_ns if self._trace else 0

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: object = None
    ) -> list[Any]:
        """The named outputs, or with None all of them."""
        return self._execute(output_names, input_feed, run_options)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: object = None,
    ) -> None:
        """Another thread runs, and then calls `callback(results, user_data, error)`. The error is "" if all is well."""
        self._feeder.check_names(feeds := dict(input_feed))

        def work() -> None:
            try:
                results, problem = self._execute(output_names, feeds, run_options), ""
            except Exception as error:  # whatever it is, the caller is waiting to hear
                results, problem = [], str(error) or repr(error)
            try:
                callback(results, user_data, problem)
            except Exception:
                logging.getLogger("vkplan").exception("the callback of run_async failed")

        self._async_threads.submit(work)

    def run_with_ort_values(
        self, output_names: Sequence[str] | None, input_dict_ort_values: Mapping[str, Any], run_options: object = None
    ) -> list[OrtValue]:
        names = self._checked_names(output_names)
        results = self._execute_into(dict.fromkeys(names, HOST), input_dict_ort_values, run_options)
        return [OrtValue(results[name]) for name in names]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: object = None) -> None:
        if getattr(iobinding, "_session", None) is not self:
            raise also(InputError("an IOBinding must be used with the session that made it"), ValueError)
        try:
            iobinding._receive(self._execute_into(iobinding._places(), iobinding._inputs, run_options))
        except Error as error:
            raise also(as_onnxruntimes(error), RuntimeError) from error.__cause__

    def create_ortvalue_from_shape_and_type(
        self, shape: Sequence[int], element_type: Any, device_type: str, device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        return OrtValue(Storage.holding(zeros(shape, element_type), place_named(device_type), self._device_choice))

    def end_profiling(self) -> str:
        """Write the profile and return its path, or "" if the options did not ask for one."""
        trace, self._trace = self._trace, None
        return trace.write() if trace else ""

    def get_profiling_start_time_ns(self) -> int:
        return self._profiling_start_time_ns

    @cached_property
    def _async_threads(self) -> Executor:
        from concurrent.futures import ThreadPoolExecutor

        return ThreadPoolExecutor(thread_name_prefix="vkplan")

    def _execute_into(
        self, places: Mapping[str, str], inputs: Mapping[str, Any], options: object
    ) -> dict[str, Storage]:
        """Packages ask for the host unless they see CUDA. What they only feed back, such as a cache, need not go."""
        kept = {name for name, place in places.items() if place != HOST or name in self._fed_back}
        kept = {name for name in kept if self._declared_outputs[name].kind == "tensor"}
        if maps := [name for name in places if name in self._labellers]:
            raise errors.NotImplemented(f"an OrtValue cannot hold the maps of output {listing(maps)}; use run")
        results = self._execute(list(places), inputs, options, kept)
        return {
            name: Storage(result, place, partial(_note_use, self._fed_back, name))
            for (name, place), result in zip(places.items(), results, strict=True)
        }

    def _execute(
        self, output_names: Sequence[str] | None, inputs: Mapping[str, Any], options: object, kept: Collection[str] = ()
    ) -> list[Any]:
        started = time.time_ns()
        try:
            names = self._checked_names(output_names)
            _check_not_terminated(options)
            results = self._plans.run(self._feeder.complete(self._unwrapped(inputs, options)), kept)
            _check_not_terminated(options)
            results |= {name: label(results[name]) for name, label in self._labellers.items()}
        except Error as error:
            raise as_onnxruntimes(error) from error.__cause__
        if trace := self._trace:
            trace.add_run(started)
        return [self._feeder.output(self._declared_outputs[name], results) for name in names]

    def _checked_names(self, output_names: Sequence[str] | None) -> list[str]:
        if isinstance(output_names, str | Mapping) or not isinstance(output_names, Iterable | None):
            problem = "run takes a list of output names, or None, and then the inputs: run(None, inputs)"
            raise as_onnxruntimes(InputError(problem))
        known = self._declared_outputs
        names = list(() if output_names is None else output_names) or list(known)
        if unknown := [name for name in names if name not in known]:
            raise as_onnxruntimes(
                InputError(f"unknown output {listing(unknown)}; the model's outputs are {listing(known)}")
            )
        return names

    def _unwrapped(self, inputs: Mapping[str, Any], options: object) -> Mapping[str, Any]:
        if not isinstance(inputs, Mapping):
            return inputs  # for the feeder to refuse
        if isinstance(options, RunOptions) and options._parameters:
            inputs = {**inputs, **options._parameters}
        return {
            name: value._storage.feed(self._device_choice) if isinstance(value, OrtValue) else value
            for name, value in inputs.items()
        }


def _as_options(given: object) -> SessionOptions:
    if isinstance(given, SessionOptions):
        return given
    if given is not None:
        logging.getLogger("vkplan").warning(
            "sess_options is a %s.%s, which vkplan cannot read, so its initializers and overrides have no effect",
            type(given).__module__,
            type(given).__name__,
        )
    return SessionOptions()


def _is_quiet(options: SessionOptions) -> bool:
    """Packages lower the severity to hush onnxruntime, but someone at a terminal still wants to know why they wait."""
    severity = options.log_severity_level if options.log_severity_level >= 0 else DEFAULTS.severity
    return severity >= ERROR and not (sys.stderr and sys.stderr.isatty())


def _check_not_terminated(options: object) -> None:
    if getattr(options, "terminate", False):
        raise Fail("Exiting due to terminate flag being set to true.")


def _note_use(fed_back: set[str], name: str, was_fed: bool) -> None:
    (fed_back.add if was_fed else fed_back.discard)(name)
