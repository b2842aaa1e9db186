"""A Map that reads a product in parts is done by the product's kernel."""

import pytest

import vkplan
from support.compiling import checked
from support.layers import linear
from support.net import Net


def gated(rows, parts, units=10, depth=24):
    net = Net()
    sums = linear(net, net.input(rows, depth), depth, parts * units)
    y, *gates = net.add("Split", sums, axis=1, num_outputs=parts, outputs=parts)
    for gate in gates:
        y = net.add("Mul", net.add("Add", y, net.input(rows, units)), net.add("Sigmoid", gate))
    return net


@pytest.mark.parametrize("rows", [1, 37])
@pytest.mark.parametrize("parts", [2, 3, 4])
def test_a_gated_unit_is_one_kernel(parts, rows):
    assert len(checked(gated(rows, parts)).kernels) == 1


@pytest.mark.parametrize(
    ("algorithm", "precision", "parts"),
    [("tiled", "fp32", 4), ("direct", "fp32", 3), ("serial", "fp32", 3), ("matrix", "fp16", 2), ("halves", "fp16", 4)],
)
def test_every_kernel_for_products_finishes_whole_bundles(algorithm, precision, parts):
    net, error = gated(37, parts), {"fp32": 1e-5, "fp16": 2e-2}[precision]
    assert len(vkplan.compile(net.model(), algorithm=algorithm, precision=precision).dispatches) == 1
    net.check(algorithm=algorithm, precision=precision, atol=error)


@pytest.mark.parametrize(("rows", "kernel"), [(1, "reduce"), (2, "matrix")])
def test_tensor_cores_take_it_from_two_rows(rows, kernel):
    assert checked(gated(rows, 4), precision="fp16").kernels == [kernel]


def test_parts_that_are_read_at_different_places_are_left_apart():
    net = Net()
    a, b = net.add("Split", linear(net, net.input(8, 24), 24, 16), axis=1, num_outputs=2, outputs=2)
    net.add("Mul", a, net.add("Transpose", b))
    assert len(checked(net).kernels) == 2


def test_weights_that_are_inputs_are_not_read_out_of_order():
    net = Net()
    a, b = net.add("Split", net.add("MatMul", net.input(37, 24), net.input(24, 16)), axis=1, num_outputs=2, outputs=2)
    net.add("Mul", a, b)
    assert len(checked(net).kernels) == 2


def test_one_plan_serves_few_rows_and_many():
    net = Net()
    a, b = net.add("Split", linear(net, net.input("n", 24), 24, 20), axis=1, num_outputs=2, outputs=2)
    net.add("Sub", a, b)
    net.check_sizes(n=(1, 3, 70))
