"""The patch lasts as long as the process, so each test has its own."""

import sys
import textwrap

import onnx
import pytest

import vkplan
from support.processes import run_script
from support.text_models import parse

ABSENT = """
class Absent:
    def find_spec(self, name, path, target=None):
        if name == "onnxruntime":
            raise ModuleNotFoundError(name, name=name)
sys.meta_path.insert(0, Absent())
"""


@pytest.fixture
def script(tmp_path):
    model = parse("(float[1,16] x) => (float[1,16] y)", "[lift] a = Add(x, x)  [bend] y = Softmax(a)")
    onnx.save(model, path := tmp_path / "m.onnx")

    def run(*parts):
        """From a file, which a spawned process can import again."""
        start = f"import sys\nimport numpy as np\nimport vkplan\nMODEL, X = {str(path)!r}, np.float32([range(16)]) / 7"
        (file := tmp_path / "program.py").write_text("\n".join([start, *map(textwrap.dedent, parts)]))
        return run_script("import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')", file).splitlines()

    return run


@pytest.mark.parametrize(
    "before", ["", ABSENT, "sys.modules['onnxruntime'] = None"], ids=["installed", "absent", "none"]
)
def test_every_way_to_find_it_gives_vkplan(script, before):
    checks = """
    first = sys.path[0]
    vkplan.patch_onnxruntime()
    assert "onnx" not in sys.modules and sys.path[0] == first
    import importlib.metadata, importlib.util
    import onnxruntime as ort
    import onnxruntime.capi._pybind_state as C
    from onnxruntime import *
    from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession as Collected, Session
    from onnxruntime.capi.onnxruntime_pybind11_state import Fail, NoSuchFile
    from onnxruntime.backend import prepare

    vkplan.patch_onnxruntime()
    assert importlib.import_module("onnxruntime") is ort
    assert importlib.util.find_spec("onnxruntime").origin == ort.__file__
    assert InferenceSession is Collected is vkplan.InferenceSession and issubclass(InferenceSession, Session)
    assert ort.capi._pybind_state.Fail is Fail and C.OrtValue is OrtValue and not hasattr(C, "TrainingAgent")
    assert importlib.metadata.version("onnxruntime") == ort.__version__ == vkplan.get_version_string()
    assert importlib.util.find_spec("onnxruntime.training") is None
    print(get_available_providers())
    session = InferenceSession(MODEL, providers=["CUDAExecutionProvider"], a_keyword_that_it_ignores=1)
    print(session.get_provider_options(), session._model_path == MODEL)
    session.set_providers(["CPUExecutionProvider"], [{"a": 1}])
    print(session.get_provider_options(), session.get_providers() == get_available_providers())
    try:
        InferenceSession("absent.onnx")
    except NoSuchFile as error:
        print(error)
    try:
        vkplan.verify(MODEL, target="no such target")
    except vkplan.Error as error:
        print("pip install onnxruntime" in str(error))
    """
    vulkan, cuda, cpu = (f"{name}ExecutionProvider" for name in ("Vulkan", "CUDA", "CPU"))
    assert script(before, checks) == [
        str([vulkan, cpu]),
        f"{ {vulkan: {}, cuda: {'device_id': '0'}, cpu: {}} } True",
        f"{ {vulkan: {}, cpu: {'a': '1'}} } True",
        "'absent.onnx' does not exist",
        str(bool(before)),
    ]


@pytest.mark.parametrize("before", ["", "import onnxruntime as early"], ids=["late", "early"])
def test_verifying_reaches_the_real_one(script, before):
    checks = """
    import logging
    logging.getLogger("vkplan").addFilter(lambda record: "before patch" in record.msg and print(record.args[0]))
    vkplan.patch_onnxruntime()
    import onnxruntime as ort
    from onnxruntime.quantization import calibrate
    assert calibrate.onnxruntime is ort

    vkplan.InferenceSession.__init__ = None
    print(bool(vkplan.verify(MODEL, {"x": X})), bool(vkplan.compile(MODEL, sample={"x": X})))
    from onnxruntime.capi._pybind_state import quantize_matmul_4bits
    assert sys.modules["onnxruntime"] is ort and ort.InferenceSession is vkplan.InferenceSession
    """
    assert script(before, checks) == ["'__main__'"] * bool(before) + ["True True"]


def test_vkplan_is_never_taken_for_the_reference(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", vkplan)
    with pytest.raises(vkplan.Error, match="has been given to vkplan"):
        vkplan.verify(parse("(float[1] x) => (float[1] y)", "y = Neg(x)"))


def test_the_options_reach_sessions_and_new_processes(script):
    checks = """
    import multiprocessing

    def facts(_=None):
        from vkplan.verification.reference import import_onnxruntime
        real = import_onnxruntime()
        import onnxruntime as ort
        options = ort.InferenceSession(MODEL)._plans._planner.request.options
        ours = ort.InferenceSession is vkplan.InferenceSession is not real.InferenceSession
        return ours, options.precision, set(options.keep_fp32), ort.get_available_providers()[1]

    if __name__ == "__main__":
        vkplan.patch_onnxruntime("fp16", keep_fp32=["bend", "another model's"], providers="CUDAExecutionProvider")
        print(facts())
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(pool.apply(facts))
        print(vkplan.InferenceSession(MODEL, precision="fp32")._plans._planner.request.options.precision)
    """
    assert script(checks) == [str((True, "fp16", {"bend"}, "CUDAExecutionProvider"))] * 2 + ["fp32"]


@pytest.mark.parametrize("option", [{"precision": "int8"}, {"tune": "yes"}, {"keep_fp32": 3}, {"device": "no such"}])
def test_a_bad_option_is_refused_and_patches_nothing(option):
    with pytest.raises(vkplan.Error, match=next(iter(option))):
        vkplan.patch_onnxruntime(**option)
    assert vkplan.get_available_providers() == ["VulkanExecutionProvider"]
