"""Giving vkplan the name `onnxruntime`."""

import json
import logging
import os
import sys
from collections.abc import Collection, Mapping
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from vkplan.compat.ort import enums, errors, interface, real
from vkplan.compat.ort.defaults import DEFAULTS
from vkplan.compat.ort.described import Described
from vkplan.compat.ort.environment import VERSION
from vkplan.compat.ort.real import NAME, SITE
from vkplan.request import checks
from vkplan.runtime.device import describe_device

_VARIABLE = "VKPLAN_ONNXRUNTIME"  # the options, for the processes that this one starts
_NATIVE = f"{NAME}.capi.onnxruntime_pybind11_state"
_FOR_TOOLS = ("quantize_", "pack_")  # native functions that rewrite weights for `onnxruntime.quantization`

_modules: dict[str, ModuleType] = {}


def patch_onnxruntime(
    precision: Literal["fp32", "fp16"] = "fp32",
    *,
    device: int | str | None = None,
    keep_fp32: str | Collection[str] = (),
    tune: bool = False,
    providers: str | Collection[str] = (),
) -> None:
    """From here on, `import onnxruntime` gives vkplan, also in the processes that multiprocessing starts.

    Call it before importing the packages that use onnxruntime. A later call replaces the options.

    Args:
        precision, device, keep_fp32, tune: the defaults of every later `InferenceSession`.
        providers: more names for `get_available_providers`, for a program that insists on one, such as CUDA's.
    """
    options = {
        "precision": checks.choice(precision, "precision", ("fp32", "fp16")),
        "device": device,
        "keep_fp32": tuple(sorted(checks.names(keep_fp32, "keep_fp32"))),
        "tune": checks.choice(tune, "tune", (False, True)),
        "providers": tuple(sorted(checks.names(providers, "providers"))),
    }
    if device is not None:  # otherwise Vulkan is left alone, so that the process can still fork
        describe_device(device)
    os.environ[_VARIABLE] = json.dumps(options, default=int)
    vars(DEFAULTS).update(options)
    if not DEFAULTS.is_patched:
        _warn_of_early_imports(real.set_aside())
        DEFAULTS.is_patched = True
        _modules.update(_package())
    sys.modules.update(_modules)
    if SITE not in sys.path:  # just ahead of the real one: programs take the first entry for their own folder
        holds_it = [os.path.isdir(os.path.join(folder, NAME)) for folder in sys.path]
        sys.path.insert([*holds_it, True].index(True), SITE)


def patch_as_the_parent_did() -> None:
    """A new process has its parent's `sys.path`, and so finds `site/onnxruntime`, which calls this."""
    del sys.modules[NAME]
    patch_onnxruntime(**json.loads(os.environ.get(_VARIABLE, "{}")))


def _package() -> dict[str, ModuleType]:
    """The modules that run models. The tools, such as `quantization`, are found in the real package's folder."""
    public = {name: getattr(interface, name) for name in interface.__all__}
    exceptions = {
        name: x for name, x in vars(errors).items() if isinstance(x, type) and x.__module__ == errors.__name__
    }
    native = public | exceptions | enums.ArenaExtendStrategy.__members__
    native |= {"ArenaExtendStrategy": enums.ArenaExtendStrategy, "__getattr__": _native_tool}
    native["get_default_session_options"] = interface.SessionOptions
    build = {"package_name": NAME, "__version__": VERSION}
    contents: dict[str, Mapping[str, Any]] = {
        NAME: public | build | {"version": VERSION, "cuda_version": ""},
        f"{NAME}.capi": {},
        f"{NAME}.capi._pybind_state": native,
        _NATIVE: native,
        f"{NAME}.capi.onnxruntime_inference_collection": public | {"Session": Described},
        f"{NAME}.capi.build_and_package_info": build,
    }
    stand_in = Path(SITE, NAME)
    folders = {NAME: [*real.real_folders(), str(stand_in)], f"{NAME}.capi": []}
    modules: dict[str, ModuleType] = {}
    for name, attributes in contents.items():
        spec = ModuleSpec(name, None, origin=str(stand_in / "__init__.py"))
        spec.has_location, spec.submodule_search_locations = True, folders.get(name)
        modules[name] = module_from_spec(spec)
        vars(modules[name]).update(attributes)
        if (parts := name.rpartition("."))[0]:
            setattr(modules[parts[0]], parts[2], modules[name])
    vars(modules[f"{NAME}.capi.onnxruntime_inference_collection"])["C"] = modules[_NATIVE]
    return modules


def _native_tool(name: str) -> Any:
    try:
        if name.startswith(_FOR_TOOLS):
            return getattr(real.real_module(_NATIVE), name)
    except ImportError as error:
        raise AttributeError(f"{name} is a tool of the real onnxruntime; run: pip install onnxruntime") from error
    raise AttributeError(f"vkplan's onnxruntime.capi has no attribute {name!r}")


def _warn_of_early_imports(set_aside: Mapping[str, ModuleType]) -> None:
    """They keep the real one, and would run on the CPU without a word."""
    if (package := set_aside.get(NAME)) is None:
        return
    theirs = {id(package), id(getattr(package, "InferenceSession", package))}
    holders = {
        name.partition(".")[0]
        for name, module in list(sys.modules.items())
        if type(module) is ModuleType and not theirs.isdisjoint(map(id, list(vars(module).values())))
    }
    if holders := holders - {"vkplan"}:
        logging.getLogger("vkplan").warning(
            "onnxruntime was imported before patch_onnxruntime() by %s, which will go on using it and not vkplan; "
            "to change that, call patch_onnxruntime() first",
            checks.listing(sorted(holders)),
        )
