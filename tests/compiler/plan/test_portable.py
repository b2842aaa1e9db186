"""Plans stay within their target's limits: Vulkan 1.1's guarantees, or tiny ones that small tensors outgrow."""

from dataclasses import asdict, replace

import numpy as np
import pytest
from onnx import TensorProto

import vkplan
from support import layers, limits, oracle
from support.compiling import LARGE_GPU, compiled
from support.layers import conv, ints, linear, number
from support.net import Net
from vkplan.runtime.device import open_device
from vkplan.runtime.format.errors import DeviceError, InputError, ModelError
from vkplan.runtime.format.records import Span
from vkplan.runtime.format.target import FLOAT64, PORTABLE

# From the specification's table of required limits.
GUARANTEED = {
    "max_invocations": 128,
    "max_shared_bytes": 16384,
    "max_workgroups": 65535,
    "max_binding_bytes": 1 << 27,
    "max_allocation_bytes": 1 << 30,
    "max_storage_buffers": 4,
    "max_storage_images": 4,
    "max_sampled_images": 16,
    "max_image_extent": 4096,
}
TINY = replace(PORTABLE, name="tiny", max_workgroups=12, max_binding_bytes=16 << 10, max_allocation_bytes=128 << 10)


@pytest.fixture
def net():
    return Net()


def assert_portable(plan):
    limits.assert_within(plan, GUARANTEED)
    assert plan.features == ()
    assert limits.capabilities(plan) == {limits.SHADER_CAPABILITY}
    for shader in plan.shaders:
        assert (shader.spirv[6], shader.spirv[5]) <= (1, 3)
        assert shader.subgroup_size == 0
        assert shader.invocations == limits.invocations(shader)
        assert shader.shared_bytes >= limits.shared_bytes(shader)


def assortment(net):
    """A node for each of the remaining templates, and types narrower than a word."""
    x = net.input(70, 300)
    net.add("CumSum", x, number(1, np.int32))
    net.add("Transpose", x)
    net.add("ScatterElements", x, net.given(np.zeros((2, 300), np.int32)), net.input(2, 300), reduction="add")
    net.add("Cast", net.add("Softmax", x, axis=0), to=TensorProto.UINT8)
    net.add("Cast", net.add("Gather", x, net.given(ints(3, -1))), to=TensorProto.FLOAT16)
    net.add("Less", x, number(0))


ARCHITECTURES = {
    "resnet": lambda net: layers.resnet(net, side=224, width=32, depths=(1, 1)),
    "unet": lambda net: layers.unet(net, levels=1),
    "encoder": lambda net: layers.encoder(net, length=128, width=256, heads=4, layers=1),
    "assortment": assortment,
}


@pytest.mark.parametrize("options", [{}, {"precision": "fp16", "storage": "image"}], ids=["fp32", "fp16 images"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_portable_plans_need_only_what_vulkan_guarantees(net, architecture, options):
    ARCHITECTURES[architecture](net)
    assert_portable(compiled(net.model(), "portable", **options).plan)


def test_the_check_notices_a_plan_for_a_larger_device(net):
    ARCHITECTURES["encoder"](net)
    plan = compiled(net.model(), precision="fp16").plan
    limits.assert_within(plan, asdict(LARGE_GPU))
    exceeded = {name for name, need in limits.needs(plan).items() if need > GUARANTEED[name]}
    assert "max_storage_buffers" in exceeded and len(limits.capabilities(plan)) > 1


@pytest.mark.parametrize("storage", ["buffer", "image"])
def test_activations_of_hundreds_of_megabytes_are_portable(net, storage):
    x = conv(net, net.input(1, 3, "side", "side"), 3, 16, 3)
    y = conv(net, net.add("Relu", conv(net, x, 16, 16, 3, bias=net.normal(16))), 16, 16, 3, bias=net.normal(16))
    conv(net, net.add("Add", x, y), 16, 3, 3)
    plan = compiled(net.model(), "portable", dims={"side": (16, 1600)}, storage=storage).plan
    assert max(tensor.nbytes for tensor in plan.tensors) > GUARANTEED["max_binding_bytes"]
    assert_portable(plan)


def run_within(net, target=TINY, **options):
    plan = vkplan.compile(net.model(), target=target, **options)
    limits.assert_within(plan, asdict(target))
    with vkplan.load(plan) as session:
        error = 1e-2 if options.get("precision") == "fp16" else 1e-4
        oracle.assert_same(session.run(net.feeds), oracle.reference(net.model(), net.feeds), error, error)
    return plan


def test_every_template_runs_on_a_folded_grid(net):
    x = net.input(67, 201)
    net.add("Exp", x)
    net.add("Softmax", x)
    net.add("CumSum", x, number(1, np.int32))
    net.add("Transpose", net.input(3, 70, 90), perm=[0, 2, 1])
    net.add("MatMul", net.input(23, 20, 16), net.input(23, 16, 20))
    net.add("ScatterElements", x, net.given(np.zeros((67, 201), np.int32)), x, reduction="max")
    plan = run_within(net, replace(PORTABLE, max_workgroups=12))
    folded = {dispatch.kernel for dispatch in plan.dispatches if dispatch.grid[1] > 1}
    assert folded == {"elementwise", "reduce", "prefix", "transpose", "tiled", "scatter"}


def test_a_ranged_grid_folds_only_when_it_has_to(net):
    net.add("Softmax", net.input("rows", 100))
    runs = [{"x0": net.normal(rows, 100)} for rows in (1, 13, 140)]
    oracle.check(net.model(), runs, dims={"rows": (1, 140)}, target=replace(PORTABLE, max_workgroups=12))


def bindings_of(plan, name):
    """How many bindings the first dispatch to use a tensor has within its span."""
    tensor = next(tensor for tensor in plan.tensors if tensor.name == name)
    spans = [b.resource for b in plan.dispatches[tensor.lifetime[0]].bindings if isinstance(b.resource, Span)]
    start, end = tensor.span.offset, tensor.span.offset + tensor.span.nbytes
    return sum(span.block == tensor.span.block and start <= span.offset < end for span in spans)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_tensor_larger_than_a_binding_is_split(net, precision):
    wide = conv(net, net.input(1, 3, 15, 17), 3, 24 if precision == "fp32" else 56, 3)
    conv(net, wide, net.shape_of(wide)[1], 2)
    assert bindings_of(run_within(net, precision=precision), wide) == 2


def test_a_table_larger_than_a_binding_is_split(net):
    net.add("Gather", net.normal(250, 20), net.given(ints(0, 204, 205, 249, 17)))
    plan = run_within(net)
    assert bindings_of(plan, "c0") == 2
    with vkplan.load(plan) as session, pytest.raises(InputError, match="Gather"):  # the status word is gathered too
        session.run({"x0": ints(0, 0, 250, 0, 0)})


def test_split_arenas_and_weights_run_right(net):
    """Each layer's operands lie in more buffers than it may bind."""
    x = skip = conv(net, net.input(1, 3, 12, 12), 3, 20, 3)
    for _ in range(3):
        y = net.add("Relu", conv(net, x, 20, 20, 3, bias=net.normal(20)))
        x = net.add("Mul", net.add("Add", conv(net, y, 20, 20, 3, bias=net.normal(20)), x), net.add("Sigmoid", skip))
    roles = [block.role for block in run_within(net).blocks]
    assert roles.count("arena") > 2 and roles.count("weights") > 2


@pytest.mark.parametrize("rows", [2, 12, 50], ids=["small", "medium", "large"])
@pytest.mark.parametrize("operator", ["Concat", "Sum"])
def test_many_operands_share_bindings_or_are_cut(net, operator, rows):
    sources = [net.input(rows, 16) for _ in range(4)]
    operands = [each for x in sources for each in (x, net.normal(rows, 16), linear(net, x, 16, 16))]
    joined = net.add(operator, *operands[:9], **({"axis": 0} if operator == "Concat" else {}))
    net.add("Gather", joined, net.given(ints(1, 0, -1)))
    run_within(net)


@pytest.mark.parametrize("build", [layers.inception, layers.densenet, layers.encoder])
def test_a_model_whose_tensors_each_just_fit_a_binding_compiles(net, build):
    build(net, 16)
    largest = max(tensor.nbytes for tensor in compiled(net.model(), PORTABLE).plan.tensors)
    target = replace(PORTABLE, max_binding_bytes=largest)
    limits.assert_within(compiled(net.model(), target).plan, asdict(target))


def test_a_tensor_larger_than_any_buffer_is_refused_by_name(net):
    net.add("Relu", net.input(200, 200))
    with pytest.raises(ModelError, match="'x0' needs 160,000 bytes"):
        compiled(net.model(), TINY)


def test_a_node_whose_tensors_outgrow_all_the_bindings_is_refused_by_name(net):
    net.add("Add", net.input(100, 60), net.input(100, 60))
    with pytest.raises(ModelError, match=r"Add.*72000 bytes.*4 bindings of tiny"):
        compiled(net.model(), TINY)


def test_a_feature_that_the_target_lacks_is_named_when_compiling(net):
    net.add("Neg", net.given(np.ones(4)))
    with pytest.raises(ModelError, match=f"Neg.*{FLOAT64}.*portable"):
        compiled(net.model(), "portable")


def test_a_feature_that_the_device_lacks_is_named_at_load(net, monkeypatch):
    net.add("Neg", net.given(np.ones(4)))
    plan = compiled(net.model(), replace(PORTABLE, features=(FLOAT64,))).plan
    device = open_device()
    without = replace(device.target, features=tuple(set(device.target.features) - {FLOAT64}))
    monkeypatch.setattr(device.adapter, "target", without)
    with pytest.raises(DeviceError, match=f"lacks: {FLOAT64}. .*target='portable'"):
        vkplan.load(plan)
