"""Tensors share memory without overlapping, and barriers stand only where there is a hazard."""

from itertools import combinations

import numpy as np
import pytest

from support import layers
from support.compiling import compiled
from support.layers import conv
from support.net import Net
from support.text_models import constants, parse
from vkplan.compiler.plan.arena import Need, block_sizes, pack
from vkplan.runtime.format.records import ALIGNMENT, Barrier, Dispatch, Span

ARCHITECTURES = {
    "resnet": lambda net: layers.resnet(net, side=128, width=8, depths=(3, 2, 2)),
    "unet": layers.unet,
    "inception": layers.inception,
    "densenet": layers.densenet,
    "encoder": lambda net: layers.encoder(net, length=128),
}


@pytest.fixture(scope="module", params=[(name, each) for name in ARCHITECTURES for each in ("fp32", "fp16")], ids=str)
def plan(request):
    name, precision = request.param
    ARCHITECTURES[name](net := Net())
    return compiled(net.model(), precision=precision).plan


def overlap(a, b):
    return a.block == b.block and a.offset < b.offset + b.nbytes and b.offset < a.offset + a.nbytes


def stages_of(plan):
    """The dispatches between barriers."""
    stages = [[]]
    for step in plan.steps:
        if isinstance(step, Barrier):
            stages.append([])
        elif isinstance(step, Dispatch):
            stages[-1].append(step)
    return stages


def conflict(first, second):
    pairs = ((a, b) for a in first.bindings for b in second.bindings if a.written or b.written)
    return any(overlap(a.resource, b.resource) for a, b in pairs if isinstance(a.resource, Span))


def test_the_arena_is_near_the_largest_live_set(plan):
    tensors = [tensor for tensor in plan.tensors if tensor.role == "arena"]
    live = [
        sum(tensor.nbytes for tensor in tensors if tensor.lifetime[0] <= number <= tensor.lifetime[1])
        for number in range(len(plan.dispatches))
    ]
    assert max(live) <= plan.arena_bytes <= 1.2 * max(live)


def test_tensors_alive_together_do_not_overlap(plan):
    for a, b in combinations((tensor for tensor in plan.tensors if tensor.role == "arena"), 2):
        assert not (a.lifetime[0] <= b.lifetime[1] and b.lifetime[0] <= a.lifetime[1] and overlap(a.span, b.span))


def test_no_two_dispatches_between_barriers_conflict(plan):
    assert not any(conflict(a, b) for stage in stages_of(plan) for a, b in combinations(stage, 2))


def test_each_barrier_parts_a_tensor_from_its_first_use(plan):
    """Memory that is merely reused is no reason for one."""
    start = 0
    for stage in stages_of(plan)[:-1]:
        end = start + len(stage)
        reads = [binding.resource for binding in plan.dispatches[end].bindings if not binding.written]
        written = [t.span for t in plan.tensors if t.role in ("arena", "output") and start <= t.lifetime[0] < end]
        assert set(reads) & set(written)
        start = end


def test_independent_chains_share_their_barriers():
    net = Net()
    for x in [net.input(1, 8, 8, 8) for _ in range(4)]:
        for _ in range(3):
            x = conv(net, x, 8, 8, 3)
    assert [len(stage) for stage in stages_of(compiled(net.model()).plan)] == [4, 4, 4]


def test_reading_one_tensor_twice_is_no_hazard():
    net = Net()
    x = conv(net, net.input(1, 8, 8, 8), 8, 8, 3)
    for taps in (1, 3, 5):
        conv(net, x, 8, 8, taps)
    assert [len(stage) for stage in stages_of(compiled(net.model()).plan)] == [1, 3]


def test_what_a_loop_reads_from_outside_lasts_for_every_iteration():
    """The body reads `early` only at its start, and then makes tensors that would fit in its place."""
    body = """b (int64 i, bool go, float[8, 8] s) => (bool on, float[8, 8] next) {
        on = Identity(go)
        p = MatMul(s, early)  q = MatMul(p, p)  r = MatMul(q, q)  t = MatMul(r, r)  next = Softmax(t) }"""
    nodes = f'early = Softmax(x)  y = Loop <body = {body}> (trips, "", x)'
    plan = compiled(parse("(float[8, 8] x) => (float[8, 8] y)", constants(trips=20) + nodes)).plan
    spans = {tensor.name: tensor.span for tensor in plan.tensors}
    assert not any(overlap(spans["early"], spans[name]) for name in "pqrt")
    assert any(overlap(spans[a], spans[b]) for a, b in combinations("pqrt", 2))


def test_images_are_reused_too():
    net = Net()
    x = net.input(1, 8, 8, 8)
    for _ in range(8):
        x = conv(net, x, 8, 8, 3)
    assert sum(image.data is None for image in compiled(net.model(), storage="image").plan.images) == 2


def test_equal_weights_are_stored_once():
    net = Net()
    kernel = net.normal(8, 8, 3, 3)
    net.add("Conv", net.add("Conv", net.input(1, 8, 9, 9), kernel), kernel.copy())
    assert [block.nbytes for block in compiled(net.model()).plan.blocks if block.role == "weights"] == [kernel.nbytes]


@pytest.mark.parametrize("limit", [1 << 30, 4096, 1024])
@pytest.mark.parametrize("stages", [1, 2, 7, 16, 45])
def test_packing_keeps_apart_what_is_alive_together(stages, limit):
    rng = np.random.default_rng([stages, limit])
    needs = [Need(16 * int(rng.integers(1, 100)), *sorted(rng.integers(0, stages, 2).tolist())) for _ in range(80)]
    spans = pack(needs, limit)
    for need, span in zip(needs, spans, strict=True):
        assert span.nbytes == need.nbytes and span.offset % ALIGNMENT == 0
        assert span.offset == 0 or span.offset + span.nbytes <= limit
    for (a, here), (b, there) in combinations(zip(needs, spans, strict=True), 2):
        assert not (a.first <= b.last and b.first <= a.last and overlap(here, there))


def test_packing_fills_a_gap_that_just_fits():
    needs = [Need(1024, 0, 0), Need(1024, 0, 2), Need(768, 1, 1), Need(256, 1, 2), Need(512, 2, 2)]
    assert block_sizes(pack(needs, 1 << 30)) == [2048]
