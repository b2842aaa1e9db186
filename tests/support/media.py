"""Plans over pictures, and pictures to give them."""

from functools import cache

import numpy as np
from PIL import Image

import vkplan
from support.text_models import constants, parse

_SHAPES = {"x": (1, 3, (1, 128), (1, 128))}
_TWICE = 'Resize <mode = "nearest"> (x, , two)'
_BODIES = {
    "same": ("(float[1,3,h,w] x) => (y)", "y = Identity(x)"),
    "twice": ("(float[1,3,h,w] x) => (y)", constants(two=[1.0, 1.0, 2.0, 2.0]) + f"y = {_TWICE}"),
    "grey": ("(float[1,3,h,w] x) => (y)", constants(axes=[1]) + "y = ReduceMax(x, axes)"),
    "both": ("(float[1,3,h,w] x) => (y, scores)", "y = Identity(x) most = GlobalMaxPool(x) scores = Flatten(most)"),
    "scaled": ("(float[1,3,h,w] x, float[1,1,h,w] by) => (y)", "y = Mul(x, by)"),
    "summing": ("(float[1,3,h,w] x, float[1] seen) => (y, next)", "y = Add(x, seen) next = Add(seen, step)"),
}


@cache
def _plan(name):
    signature, body = _BODIES[name]
    if name == "summing":  # each run is brighter by ten levels
        return vkplan.compile(
            parse(signature, constants(step=[10 / 255]) + body), shapes=_SHAPES, state={"seen": "next"}
        )
    return vkplan.compile(parse(signature, body), shapes=_SHAPES)


def saved_plan(name):
    """In the current folder."""
    _plan(name).save(path := f"{name}.vkplan")
    return path


def noise(height=6, width=8, channels=3, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, channels), np.uint8)


def pixels(path, mode=None):
    with Image.open(path) as image:
        return np.asarray(image.convert(mode) if mode else image)


def doubled(array):
    return array.repeat(2, axis=0).repeat(2, axis=1)
