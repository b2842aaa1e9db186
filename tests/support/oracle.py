"""Building small models, and comparing what vkplan makes of them with onnxruntime.

Models run on Vulkan, or through the NumPy evaluator when VKPLAN_TEST_ENGINE=numpy. A failure on Vulkan alone is in
a pass, a shader or the runtime; one on both is in a lowering. VKPLAN_TEST_TARGET names the target for the tests that
give none.
"""

import os

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import vkplan
from vkplan.compiler.frontend.bindings import Bindings
from vkplan.compiler.frontend.description import item_name
from vkplan.compiler.frontend.importer import import_model
from vkplan.compiler.frontend.loading import load_model
from vkplan.compiler.ir.evaluate import Evaluator
from vkplan.compiler.ir.expr import lift
from vkplan.compiler.ir.verify import verify
from vkplan.runtime.format.errors import InputError

ON_EVALUATOR = os.environ.get("VKPLAN_TEST_ENGINE") == "numpy"
TARGET = os.environ.get("VKPLAN_TEST_TARGET", "auto")
OPSET = 21


def declare(name, array, shape=None):
    array = np.asarray(array)
    element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, element_type, array.shape if shape is None else shape)


def model_of(nodes, inputs, constants=None, outputs=None, opset=OPSET, shapes=None, functions=()):
    """A model whose inputs are like these arrays, unless `shapes` declares one otherwise, as in {"x": ["n", 3]}.

    An input may also be given as (dtype, shape). `outputs` are names, by default the last node's.
    """
    declared = [
        declare(name, np.empty(0, like[0]), like[1])
        if isinstance(like, tuple)
        else declare(name, like, (shapes or {}).get(name))
        for name, like in inputs.items()
    ]
    graph = helper.make_graph(
        nodes,
        "test",
        declared,
        [helper.make_empty_tensor_value_info(name) for name in outputs or nodes[-1].output if name],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in (constants or {}).items()],
    )
    opsets = {each.domain: 1 for each in [*nodes, *functions]} | {"": opset}
    imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    return helper.make_model(graph, opset_imports=imports, ir_version=10, functions=functions)


def single(op, inputs, constants=None, outputs=1, opset=OPSET, domain="", shapes=None, order=None, **attributes):
    """A model of one node, which reads the inputs and then the constants, or else the names in `order`.

    A value of None is an omitted input. The outputs are y0, y1, ..., or the names given.
    """
    operands = inputs | (constants or {})
    names = order or [name if value is not None else "" for name, value in operands.items()]
    results = [f"y{n}" for n in range(outputs)] if isinstance(outputs, int) else outputs
    node = helper.make_node(op, names, results, domain=domain, **attributes)
    return model_of([node], _present(inputs), _present(constants or {}), results, opset, shapes)


def _present(values):
    return {name: value for name, value in values.items() if value is not None}


def graph_of(source, **bindings):
    """The graph that the importer makes, before any pass."""
    return import_model(load_model(source), Bindings(**bindings))


class EvaluatorSession:
    """Runs an imported graph as a session would run its plan."""

    def __init__(self, model, shapes=None, dims=None, constants=None, seed=0, **_):
        self.graph = graph_of(model, shapes=shapes or {}, dims=dims or {}, constants=constants or {}, seed=seed)
        verify(self.graph)

    def run(self, inputs):
        arrays = [np.asarray(inputs[value.name], value.dtype.numpy) for value in self.graph.inputs]
        evaluator = Evaluator()
        for value, array in zip(self.graph.inputs, arrays, strict=True):
            for size, actual in zip(value.shape, array.shape, strict=True):
                for atom in lift(size).variables:
                    if not atom.symbol.allows(actual):
                        raise InputError(f"{atom.symbol.name} is {atom.symbol.range_text}, not {actual}")
                    evaluator.sizes.setdefault(atom.symbol.name, actual)
            if evaluator.shape(value.shape) != array.shape:
                raise InputError(f"input {value} cannot have shape {array.shape}")
        results = evaluator.run_graph(self.graph, arrays)
        ranks = [len(value.shape) if value.shown_rank is None else value.shown_rank for value in self.graph.outputs]
        return {
            value.name: array.reshape(array.shape[array.ndim - rank :])
            for value, array, rank in zip(self.graph.outputs, results, evaluator.shape(ranks), strict=True)
            if rank >= 0
        }

    def close(self):
        pass

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass


def session(model, **options):
    """Compile and load a model on the engine under test."""
    options.setdefault("target", TARGET)
    return EvaluatorSession(model, **options) if ON_EVALUATOR else vkplan.load(vkplan.compile(model, **options))


def run(model, inputs, **options):
    """The outputs by name."""
    with session(model, **options) as opened:
        return opened.run(_feeds(inputs, options))


def reference(model, inputs):
    """onnxruntime's outputs by name, with its optimisations off."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    opened = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    results = opened.run(None, {name: np.asarray(value) for name, value in _present(inputs).items()})
    ports = {}
    for output, result in zip(opened.get_outputs(), results, strict=True):
        if isinstance(result, list):
            ports |= {item_name(output.name, position): item for position, item in enumerate(result)}
        elif result is not None:
            ports[output.name] = result
    return ports


def assert_identical(actual, expected):
    assert list(actual) == list(expected)
    for name, array in expected.items():
        np.testing.assert_array_equal(actual[name], array, strict=True)


def assert_same(actual, expected, rtol=1e-4, atol=1e-5):
    """Outputs by name agree in order, type and shape; floats to the tolerances and all else exactly."""
    assert list(actual) == list(expected)
    for name, wanted in expected.items():
        found = actual[name]
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape), (
            f"'{name}' is {found.dtype}{found.shape}, not {wanted.dtype}{wanted.shape}"
        )
        if "float" in wanted.dtype.name:
            np.testing.assert_allclose(found.astype(float), wanted.astype(float), rtol, atol, err_msg=name)
        else:
            np.testing.assert_array_equal(found, wanted, err_msg=name)


def check(model, inputs, rtol=1e-4, atol=1e-5, **options):
    """Compare with onnxruntime on one set of inputs, or on a list of them with one plan. Give the last outputs."""
    with session(model, **options) as opened:
        for each in inputs if isinstance(inputs, list) else [inputs]:
            actual = opened.run(_feeds(each, options))
            assert_same(actual, reference(model, {**options.get("constants", {}), **each}), rtol, atol)
    return actual


def _feeds(inputs, options):
    return {name: value for name, value in _present(inputs).items() if name not in options.get("constants", {})}
