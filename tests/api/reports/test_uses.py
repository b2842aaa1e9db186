"""What `inspect` says of a plan's tensors and passes, against the plan itself, on drawn graphs."""

from dataclasses import replace
from itertools import combinations, pairwise

import numpy as np
import onnx
import pytest

import vkplan
from support.marks import seeds
from support.page_models import control_flow
from support.random_graphs import RandomGraph
from support.small_models import convolutions
from support.text_models import parse
from support.varying_graphs import VaryingGraph
from vkplan.reports.compilation import compile_watched
from vkplan.reports.plan import describe
from vkplan.reports.uses import uses_of
from vkplan.request.variants import requests_for


def watched(model, folder, **options):
    onnx.save(model, folder / "m.onnx")
    plan, (history,) = compile_watched(folder / "m.onnx", requests_for(**options))
    return plan, history


@pytest.fixture(scope="module", params=seeds(8, 200))
def drawn(request, tmp_path_factory):
    """A plan and its history. Half have loops and branches."""
    graph = (RandomGraph, VaryingGraph)[request.param % 2](request.param)
    model, bounds = graph.grow().model(), getattr(graph, "bounds", {})
    dims = {name: (min(sizes), max(sizes)) for name, sizes in graph.ranged.items()} | bounds
    options = {"precision": graph.pick(["fp32", "fp16"]), "storage": graph.pick(["auto", "image"])}
    return watched(model, tmp_path_factory.mktemp("drawn"), dims=dims, target="nvidia", **options)


def place_of(tensor):
    return tensor.span or tensor.image


def test_every_tensor_says_why_it_has_its_storage_and_its_elempack(drawn):
    for tensor in drawn[0].tensors:
        storage, elempack, *_ = tensor.reason.split("; ")
        assert storage.startswith(f"{tensor.storage}: ") and elempack.startswith(f"elempack {tensor.elempack}: ")


def test_a_dispatch_binds_just_the_tensors_that_name_it(drawn):
    plan, uses = drawn[0], uses_of(drawn[0])
    for at, dispatch in enumerate(plan.dispatches):
        bindings = [each for each in dispatch.bindings if each.resource not in ("parameters", plan.status)]
        assert {each.resource for each in bindings} == {place_of(u.tensor) for u in uses if at in u.readers + u.writers}
        assert {each.resource for each in bindings if each.written} == {
            place_of(u.tensor) for u in uses if at in u.writers
        }


def test_activations_that_are_alive_together_lie_apart_and_make_the_peak(drawn):
    plan, uses = drawn[0], uses_of(drawn[0])
    report, held = describe(plan, uses), [use for use in uses if use.tensor.role == "arena"]
    for one, other in combinations(held, 2):
        a, b = one.tensor, other.tensor
        shares = a.span.overlaps(b.span) if a.span and b.span else place_of(a) == place_of(b)
        assert not (shares and set(one.life) & set(other.life))
    alive = [sum(use.tensor.nbytes for use in held if at in use.life) for at in range(len(plan.dispatches))]
    assert (report["peak"] or {"bytes": 0})["bytes"] == max(alive, default=0)


def test_a_passs_changes_turn_the_graph_before_into_the_graph_after(drawn):
    plan, history = drawn
    graphs = [set(history["graphs"][each["graph"]]["nodes"]) for each in history["passes"]]
    for (before, after), step in zip(pairwise(graphs), history["passes"][1:], strict=True):
        assert sorted(node for change in step["changes"] for node in change.before) == sorted(before - after)
        assert sorted(change.after for change in step["changes"] if change.after is not None) == sorted(after - before)
    for dispatch, node in zip(plan.dispatches, history["dispatched"], strict=True):
        assert node is None or (node in graphs[-1] and set(dispatch.nodes) <= titles_within(history, node))
    kept = {each["title"] for each in history["onnx"] if each["last_pass"] == len(graphs) - 1}
    assert {name for dispatch in plan.dispatches for name in dispatch.nodes} <= kept


def titles_within(history, number):
    """A loop's own dispatches may copy for a node of its body."""
    node = history["nodes"][number]
    inner = [each for each in history["nodes"] if each["within"]] if node["kind"] in ("Loop", "If", "When") else []
    return {name for each in (node, *inner) for name in each["origin"]}


def test_a_plan_that_records_no_uses_has_the_same_from_its_bindings():
    plan = vkplan.compile(control_flow(), target="nvidia")
    bare = replace(plan, tensors=tuple(replace(each, readers=(), writers=()) for each in plan.tensors))
    for found, recorded in zip(uses_of(bare), uses_of(plan), strict=True):
        only_reading = [at for at in recorded.readers if at not in recorded.writers]  # one binding serves for both
        assert (found.readers, found.writers, found.life) == (only_reading, recorded.writers, recorded.life)


def test_a_fused_node_is_compared_with_its_own_parts_where_names_repeat(tmp_path):
    layers = (f"[Mix] m{n} = MatMul(r{n}, r0)  [Rectify] r{n + 1} = Relu(m{n})" for n in range(3))
    _, history = watched(
        parse("(float[4, 4] r0) => (y)", "\n".join(layers) + " y = Softmax(r3)"), tmp_path, target="portable"
    )
    fusion = next(each for each in history["passes"] if each["name"] == "attach_epilogues")
    parts = [[history["nodes"][number]["name"] for number in change.before] for change in fusion["changes"]]
    assert parts[:3] == [["m0", "r1"], ["m1", "r2"], ["m2", "r3"]]


def test_a_node_within_a_function_is_known_by_its_call(tmp_path):
    function = """<domain: "own", opset_import: ["" : 21]>
        twice (a) => (b) { [Same] c = Identity(a)  [Sum] b = Add(c, c)  [Spare] d = Neg(a) }"""
    model = parse("(float[3] x) => (y)", "[Call] y = own.twice(x)  [Idle] z = own.twice(x)")
    model.functions.append(onnx.parser.parse_function(function))
    model.opset_import.add(domain="own", version=1)
    _, history = watched(model, tmp_path, target="portable")
    assert [
        (each["title"], each["holder"], each["is_needed"], each["last_pass"] is not None) for each in history["onnx"]
    ] == [
        ("Call", None, True, False),
        ("Call/Same", "Call", True, False),
        ("Call/Sum", "Call", True, True),
        ("Call/Spare", "Call", False, False),
        ("Idle", None, False, False),
    ]


def test_the_commands_name_the_peak_of_activations_in_images(cli):
    onnx.save(convolutions((1, 3, 16, 16)), "m.onnx")
    line = "activations peak at 16.0 KiB, in dispatch 1 (Body, Skip): rectify, skip"
    assert line in cli("compile", "m.onnx", "--storage", "image", "--target", "portable").out
    text, report = cli("inspect", "m.vkplan").out, cli("inspect", "m.vkplan", "--json").json
    assert line in text and "reads      w1, rectify\n    writes     skip\n" in text
    assert report["arena_bytes"] == 0 and report["peak"]["bytes"] <= report["memory_bytes"]["activations"]
    skip = next(each for each in report["tensors"] if each["name"] == "skip")
    assert (skip["writers"], skip["readers"]) == ([1], [2]) and skip["reason"] in text
    assert skip["reason"].startswith("image: by request; elempack 4: ")


def test_a_profile_has_work_at_its_own_sizes_even_those_that_no_run_reached(cli):
    sides = """then_branch = t () => (a) {
        places = NonZero(x)  count = ReduceSum <keepdims = 0> (places)  a = Cast <to = 1> (count) },
        else_branch = e () => (b) { b = ReduceMax <keepdims = 0> (x) }"""
    model = parse("(float[n] x, bool go) => (y, z)", f"y = If <{sides}> (go)  z = Neg(x)")
    vkplan.compile(model, dims={"n": (1, 50)}, target="portable").save("p.vkplan")
    np.save("go.npy", False)
    profile = cli("bench", "p.vkplan", "-i", "go=go.npy", "--dim", "n=7", "--runs", 1, "--profile", "--json").json[
        "profile"
    ]
    assert profile["sizes"]["n"] == 7 and [
        each["flops"] for each in profile["dispatches"] if "Neg(z)" in each["nodes"]
    ] == [7]


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        ("--dim height=8", 2, "without --profile"),
        ("--profile --dim height=4:8", 1, "not a range"),
        ("--profile --dim height=99", 1, "cannot be 99"),
    ],
)
def test_a_size_that_cannot_be_timed_is_refused(cli, options, code, message):
    vkplan.compile(convolutions((1, 3, "height", 4)), dims={"height": (4, 8)}, target="portable").save("p.vkplan")
    assert message in cli("inspect", "p.vkplan", "--html", "p.html", *options.split(), code=code).err
