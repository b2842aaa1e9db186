"""The same model and options give the same bytes."""

import os
import pickle
import subprocess
import sys

import numpy as np

import vkplan
from support import layers
from support.compiling import LARGE_GPU
from support.net import Net
from support.text_models import constants, parse

COMPILE_ALL = """
import pickle, sys, vkplan
cases = pickle.load(sys.stdin.buffer)
pickle.dump([vkplan.compile(model, **options).to_bytes() for model, options in cases], sys.stdout.buffer)
"""


def cases():
    layers.inception(convolutions := Net(), side=8, blocks=1)
    yield convolutions.model(), {"target": "portable", "storage": "image"}

    net = Net()
    layers.encoder_layer(net, net.input("batch", "length", 32), 32, 2)
    yield net.model(), {"target": LARGE_GPU, "precision": "fp16", "dims": {"batch": (1, 4), "length": (1, 99)}}

    net = Net()
    x = net.add("Pad", net.input("rows", "columns"), layers.ints(1, 2, 3, 4))
    net.add("GatherND", x, net.add("Transpose", net.add("NonZero", net.add("RandomNormalLike", x))))
    net.add("Gather", x, net.given(np.zeros(3, np.int64)))
    yield net.model(), {"target": LARGE_GPU, "dims": {"rows": (1, 9), "columns": (2, 7)}}

    body = """b (int64 i, bool go, float[4] s) => (bool on, float[4] next, float[4] seen) {
        on = Identity(go)  product = Mul(s, x)  next = Add(product, z)  seen = Sub(z, s) }"""
    nodes = constants(trips=30) + f'y, all = Loop <body = {body}> (trips, "", x)'
    yield parse("(float[4] x, float[4] z) => (float[4] y, float[30, 4] all)", nodes), {"target": "portable"}


def compiled_elsewhere(cases, hash_seed):
    settings = os.environ | {"PYTHONHASHSEED": hash_seed}
    command = [sys.executable, "-c", COMPILE_ALL]
    return pickle.loads(subprocess.check_output(command, input=pickle.dumps(cases), env=settings))


def test_plans_do_not_depend_on_the_hash_seed_or_on_what_was_compiled_before():
    listed = list(cases())
    here = [vkplan.compile(model, **options).to_bytes() for model, options in listed]
    forwards, backwards = compiled_elsewhere(listed, "1"), compiled_elsewhere(listed[::-1], "2")[::-1]
    assert [a == b == c for a, b, c in zip(here, forwards, backwards, strict=True)] == [True] * len(listed)
