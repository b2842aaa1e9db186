"""Our names and signatures against the installed onnxruntime's."""

import enum
import inspect
import re
from importlib.metadata import Distribution
from pathlib import Path

import onnxruntime
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as native

import vkplan
from vkplan.compat.ort import errors, interface, real

LEFT_OUT = {
    "its own imports, or set by the patch": "capi contextlib import_capi_exception onnxruntime_validation "
    "cuda_version package_name version",
    "packages of models that other providers compiled; onnxruntime's own builds may lack them": "ModelPackage "
    "ModelPackageComponentContext ModelPackageContext ModelPackageOptions ModelPackageWriteMode OrtEpContextData "
    "OrtEpContextDataBuffer",
    "for training": "InferenceSession.run_with_ortvaluevector",
    "no sparse tensor can be made": "OrtValue.as_sparse_tensor OrtValue.ort_value_from_sparse_tensor "
    + " ".join(f"SparseTensor.{name}" for name in dir(onnxruntime.SparseTensor) if "from_numpy" not in name),
    "private in onnxruntime's wrapper": "SessionIOBinding.get_outputs_as_ortvaluevector",
}
EXCUSED = {name for names in LEFT_OUT.values() for name in names.split()}
VERSION = vkplan.get_version_string()

pytestmark = pytest.mark.skipif(
    onnxruntime.__version__.split(".")[:2] != VERSION.split(".")[:2], reason=f"the interface is that of {VERSION}"
)


def public(owner):
    return {name for name in dir(owner) if not name.startswith("_") and not inspect.ismodule(getattr(owner, name))}


def pairs():
    return [(name, getattr(vkplan, name), getattr(onnxruntime, name)) for name in interface.__all__]


def test_the_names_are_onnxruntimes():
    assert set(interface.__all__) == public(onnxruntime) - EXCUSED


def test_classes_have_every_member():
    missing = [
        f"{name}.{member}"
        for name, ours, theirs in pairs()
        if inspect.isclass(theirs) and not issubclass(ours, enum.Enum)
        for member in public(theirs) - public(ours) - set(getattr(ours, "__dataclass_fields__", ()))
    ]
    assert sorted(set(missing) - EXCUSED) == []


def test_enumerations_have_the_same_numbers():
    def numbers(kind):
        return {name: int(member) for name, member in kind.__members__.items()}

    enumerations = [(ours, theirs) for _, ours, theirs in pairs() if hasattr(theirs, "__members__")]
    assert len(enumerations) == 12
    assert [numbers(ours) for ours, _ in enumerations] == [numbers(theirs) for _, theirs in enumerations]


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_options_have_the_same_defaults(name):
    ours, theirs = getattr(vkplan, name)(), getattr(onnxruntime, name)()
    settings = [member for member in public(theirs) if not callable(getattr(theirs, member))]
    assert {each: getattr(ours, each) for each in settings} == {
        each: getattr(value, "value", value) for each in settings for value in [getattr(theirs, each)]
    }


def parameters(function):
    """Each one's name, or None if it goes by position only, and whether it has a default."""
    try:
        found = inspect.signature(function).parameters.values()
    except ValueError:  # a native function has its signature as the first line of its text
        inside = re.match(r"\w+\((.*)\)( ->|$)", function.__doc__.splitlines()[0])[1]
        each = re.findall(r"(\w+): ((?:(?!, \w+: ).)*)", inside)
        return [(None if re.fullmatch(r"arg\d+", name) else name, " = " in rest) for name, rest in each]
    return [
        (None if each.kind is each.POSITIONAL_ONLY else each.name, each.default is not each.empty)
        for each in found
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
    ]


def test_every_call_that_onnxruntime_takes_is_taken():
    functions = {name: (ours, theirs) for name, ours, theirs in pairs() if inspect.isroutine(theirs)}
    for name, ours, theirs in pairs():
        if inspect.isclass(theirs) and not issubclass(ours, enum.Enum) and name != "SessionIOBinding":
            members = [each for each in public(theirs) & public(ours) if callable(getattr(theirs, each))]
            functions |= {f"{name}.{each}": (getattr(ours, each), getattr(theirs, each)) for each in members}
    for name in ("InferenceSession", "IOBinding", "OrtValue", "ModelCompiler", "AdapterFormat"):
        functions[name] = getattr(vkplan, name), getattr(onnxruntime, name)
    assert len(functions) > 100
    for name, (ours, theirs) in functions.items():
        taken, wanted = parameters(ours), parameters(theirs)
        assert len(taken) >= len(wanted) and all(default for _, default in taken[len(wanted) :]), name
        for (our_name, our_default), (their_name, their_default) in zip(taken, wanted, strict=False):
            assert their_name in (None, "self", our_name) and our_default >= their_default, name


def test_every_exception_is_there():
    theirs = [
        name for name in public(native) if inspect.isclass(kind := getattr(native, name)) and Exception in kind.__mro__
    ]
    assert len(theirs) > 10 and all(issubclass(getattr(errors, name), vkplan.Error) for name in theirs)


def test_the_stand_in_has_the_version_of_the_interface():
    assert [each.version for each in Distribution.discover(path=[real.SITE])] == [VERSION]


def test_every_name_is_documented():
    page = (Path(__file__).parents[4] / "docs/onnxruntime.md").read_text("utf-8")
    assert [name for name in interface.__all__ if not re.search(rf"\b{name}\b", page)] == []
