"""A range too wide for one schedule gets guarded variants, over one copy of the weights."""

import pytest

import vkplan
from support import oracle
from support.compiling import compiled
from support.layers import conv, linear
from support.net import Net
from vkplan.runtime.format.formulas import evaluate
from vkplan.runtime.format.target import PORTABLE


def product(width=768):
    net = Net()
    linear(net, net.input("n", width), width, width)
    return net


def convolution():
    net = Net()
    conv(net, net.input(1, 128, "n", "n"), 128, 128, 3)
    return net


def softmax():
    net = Net()
    net.add("Softmax", net.input(64, "n"))
    return net


def chosen(plan, **sizes):
    return [dispatch for dispatch in plan.dispatches if evaluate(dispatch.when, sizes)]


def weight_bytes(plan):
    return sum(tensor.nbytes for tensor in plan.tensors if tensor.role == "weights" and "split-K" not in tensor.name)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(("build", "high"), [(product, 4096), (convolution, 300), (softmax, 8000)])
def test_each_size_takes_exactly_one_variant(build, high, precision):
    plan = compiled(build().model(), dims={"n": (1, high)}, precision=precision).plan
    taken = [chosen(plan, n=n) for n in range(1, high + 1)]
    assert {len(each) for each in taken} == {1}
    assert 1 < len({each.schedule for (each,) in taken}) == len(plan.dispatches)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_variants_share_their_weights(precision):
    ranged, fixed = (compiled(product().model(), dims={"n": n}, precision=precision).plan for n in ((1, 4096), 128))
    assert len(ranged.dispatches) > 1 and weight_bytes(ranged) == weight_bytes(fixed)


def test_a_narrow_range_has_one_unguarded_schedule():
    assert [each.when for each in compiled(product().model(), dims={"n": (120, 128)}).plan.dispatches] == [1]


@pytest.mark.parametrize("usual", [1, 2048])
def test_the_size_to_tune_for_gets_the_schedule_of_a_static_plan(usual):
    ranged = compiled(product().model(), dims={"n": (1, 2048)}, tune_for={"n": usual}).plan
    (static,) = compiled(product().model(), dims={"n": usual}).plan.dispatches
    assert [each.kernel for each in chosen(ranged, n=usual)] == [static.kernel]
    assert [each.reason.startswith("best guess of") for each in chosen(ranged, n=usual)] == [True]


def test_every_variant_runs_right_on_both_sides_of_its_border():
    net = product(96)
    plan = vkplan.compile(net.model(), dims={"n": (1, 600)}, target=PORTABLE)
    borders = [n for n in range(1, 600) if chosen(plan, n=n) != chosen(plan, n=n + 1)]
    assert borders
    with vkplan.load(plan) as session:
        for n in (1, 600, *borders, *(n + 1 for n in borders)):
            feeds = {"x0": net.normal(n, 96)}
            oracle.assert_same(session.run(feeds), oracle.reference(net.model(), feeds))


@pytest.mark.parametrize("n", [1, 77, 4096])
def test_a_dispatch_counts_its_work_at_every_size(n):
    (dispatch,) = chosen(compiled(product(64).model(), dims={"n": (1, 4096)}).plan, n=n)
    assert evaluate(dispatch.flops, {"n": n}) == 2 * n * 64 * 64
    assert evaluate(dispatch.nbytes, {"n": n}) == 4 * (2 * n * 64 + 64 * 64 + 64)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("sizes", [(0, 1), (0, 4), (1, 2), (1, 3), (1, 4), (3, 4), (2, 9), (0, 64, 32)])
@pytest.mark.parametrize("build", [product, convolution, softmax])
def test_some_size_takes_each_variant(build, sizes, precision):
    plan = compiled(build().model(), dims={"n": sizes}, precision=precision).plan
    every = range(sizes[0], sizes[1] + 1, *sizes[2:])
    assert {each.schedule for n in every for each in chosen(plan, n=n)} == {each.schedule for each in plan.dispatches}
