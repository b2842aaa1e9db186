"""Layouts that follow from more than a tensor's own kernel, and the reasons for any layout."""

from dataclasses import replace

import numpy as np
import pytest

import vkplan
from support import oracle
from support.compiling import LARGE_GPU, checked, compiled
from support.layers import linear
from support.net import Net


def mixer():
    net = Net()
    x = linear(net, net.input(2, 20, 12), 12, 48)
    for _ in range(2):
        tokens = linear(net, net.add("Transpose", x, perm=[0, 2, 1]), 20, 20)
        x = net.add("Add", x, net.add("Transpose", tokens, perm=[0, 2, 1]))
        x = net.add("Add", x, linear(net, net.add("LayerNormalization", x, net.normal(48)), 48, 48))
    return net


def test_mixing_tokens_leaves_channels_innermost():
    stored = [tensor for tensor in checked(mixer(), precision="fp16").plan.tensors if tensor.role == "arena"]
    assert {tensor.shape[tensor.inner_axis] for tensor in stored} == {48}


@pytest.mark.skipif(oracle.ON_EVALUATOR, reason="the evaluator has no layouts")
@pytest.mark.parametrize("storage", ["buffer", "image"])
def test_mixed_tokens_are_stored_right(storage):
    net = mixer()
    with vkplan.load(vkplan.compile(net.model(), precision="fp16", storage=storage)) as session:
        (actual,), (expected,) = session.run(net.feeds).values(), net.expected()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=6e-3 * np.abs(expected).max())


def between_products(columns=16, dtype=np.float32):
    net = Net()
    first = net.add("MatMul", net.given(np.ones((9, 16), dtype)), np.ones((16, columns), dtype))
    net.add("MatMul", net.given(np.ones((5, 9), dtype)), first)
    return net


def scattered():
    net = Net()
    rows = net.add("ScatterND", net.input(9, 16), net.given(np.array([[2]])), net.input(1, 16))
    net.add("Softmax", rows)
    return net


FOR_IMAGES = replace(LARGE_GPU, prefers_images=True)


@pytest.mark.parametrize(
    ("net", "options", "reasons"),
    [
        (between_products(), {}, ["buffer: this target does not prefer images", "elempack 4: the widest vector"]),
        (between_products(), {"precision": "fp16"}, ["elempack 8: the widest vector"]),
        (between_products(5), {}, ["elempack 4: the narrowest vector, as the inner axis has only 5"]),
        (between_products(2), {}, ["elempack 1: the inner axis has only 2"]),
        (between_products(), {"storage": "buffer", "elempack": 1}, ["buffer: by request", "elempack 1: by request"]),
        (between_products(), {"storage": "image"}, ["image: by request"]),
        (between_products(), {"target": FOR_IMAGES}, ["image: this target prefers images"]),
        (between_products(2), {"target": FOR_IMAGES, "precision": "fp16"}, ["float32: an image of one channel"]),
        (between_products(dtype=np.int32), {"target": FOR_IMAGES}, ["buffer: images hold only float16 and float32"]),
        (between_products(), {"target": replace(FOR_IMAGES, max_image_extent=8)}, ["buffer: too large for an image"]),
        (between_products(), {"target": replace(FOR_IMAGES, max_sampled_images=1)}, ["buffer: a reader has more"]),
        (scattered(), {"target": FOR_IMAGES}, ["buffer: a scatter writes it"]),
    ],
)
def test_a_tensor_says_what_decided_its_layout(net, options, reasons):
    held = next(tensor for tensor in compiled(net.model(), **options).plan.tensors if tensor.role == "arena")
    assert all(reason in held.reason for reason in reasons), held.reason
