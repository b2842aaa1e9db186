"""A product that makes Q, K and V at once does their rotation and their appends, as three that are apart do."""

import numpy as np
import pytest

import vkplan
from support.agreement import assert_agree
from support.compiling import compiled
from support.decoders import HEAD, HEADS, KEY_HEADS, NEW, PAST, WIDTH, FedBack, Writer, decoder, tokens
from support.layers import ints
from support.net import Net
from vkplan.compiler.ir.nodes import Contract, Map

DIMS = {"batch": 1, NEW: (1, 8), PAST: (0, 31)}
COLUMNS = (HEADS + 2 * KEY_HEADS) * HEAD


def packed(form):
    """As onnxruntime-genai writes it."""
    model, op = decoder("grouped", layers=1), Writer()
    op.weights = list(model.graph.initializer)
    (attention,) = (node for node in model.graph.node if node.op_type == "GroupQueryAttention")
    place, first = next((n, node) for n, node in enumerate(model.graph.node) if node.output[0] == attention.input[0])
    if form == "codes":
        codes = op.rng.integers(256, size=(COLUMNS, WIDTH // 16, 8), dtype=np.uint8)
        sizes = {"K": WIDTH, "N": COLUMNS, "block_size": 16, "domain": "com.microsoft"}
        op("MatMulNBits", first.input[0], codes, op.normal(COLUMNS, WIDTH // 16), outputs=["qkv"], **sizes)
    else:
        product = op("MatMul", first.input[0], op.normal(WIDTH, COLUMNS), outputs=["product"])
        op("Add", product, op.normal(COLUMNS) * 4, outputs=["qkv"])
    attention.input[:3] = ["qkv", "", ""]
    op.nodes = [*model.graph.node[:place], *op.nodes, *model.graph.node[place + 3 :]]
    return op.model(model.graph.input, model.graph.output)


@pytest.mark.parametrize("form", ["biased", "codes"])
def test_the_rotation_and_the_appends_are_the_products_epilogue(form):
    graph = compiled(packed(form), dims=DIMS, state="auto").graph
    (product,) = {graph.producer(state.present) for state in graph.states}
    assert isinstance(product, Contract)
    assert len(product.outputs) == 3
    assert not any(isinstance(node, Map) for node in graph)


@pytest.mark.parametrize(("form", "batch"), [("biased", 2), ("codes", 1)])
def test_the_parts_give_what_the_whole_does(form, batch):
    model = packed(form)
    reference = FedBack.of_decoder(model, batch)
    with vkplan.load(vkplan.compile(model, dims=DIMS | {"batch": batch}, state="auto")) as session:
        for count, total in [(5, 5), (1, 6), (1, 7)]:
            inputs = tokens(count, total, batch)
            assert_agree(session.run(inputs), reference.run(inputs), 1e-4)
        assert_agree(session.get_state(), reference.state, 1e-4)


def test_a_reader_whose_columns_the_data_chooses_keeps_the_layer_whole():
    net = Net()
    product = net.add("MatMul", net.input(3, 8), net.normal(8, 16))
    net.add("Tanh", net.add("Slice", product, ints(0), ints(8), ints(1)))
    start = net.given(ints(5))
    net.add("Exp", net.add("Slice", product, start, net.add("Add", start, ints(8)), ints(1)))
    net.check()
