"""onnxruntime has no CPU kernel for these, so each is compared with the standard operators that it replaces."""

import numpy as np
import pytest
from onnx.helper import make_node as node

import vkplan
from support.oracle import assert_same, graph_of, model_of, reference, session, single
from support.small_models import normal


def last(x):
    return np.moveaxis(x, 1, -1)


@pytest.mark.parametrize("seed", range(4))
def test_convolution(seed):
    rng = np.random.default_rng(seed)
    rank, group = [2, 2, 1, 3][seed], int(rng.integers(1, 3))
    attributes = {"group": group, "strides": rng.integers(1, 3, rank).tolist()}
    if seed == 1:
        attributes["auto_pad"] = "SAME_UPPER"
    else:
        attributes |= {"pads": rng.integers(0, 2, 2 * rank).tolist(), "dilations": rng.integers(1, 3, rank).tolist()}
    w, bias = normal(4, 3, *rng.integers(1, 4, rank)), normal(4) if seed % 3 == 0 else None
    images = [normal(2, 3 * group, height, *[6] * (rank - 1)) for height in (5, 8)]
    shapes = {"x": [2, "h", *last(images[0]).shape[2:]]}
    model = single(
        "NhwcConv", {"x": images[0]}, {"w": last(w), "b": bias}, domain="com.microsoft", shapes=shapes, **attributes
    )
    with session(model, dims={"h": (5, 8)}) as opened:
        for x in images:
            expected = reference(single("Conv", {"x": x}, {"w": w, "b": bias}, **attributes), {"x": x})
            assert_same(opened.run({"x": last(x)}), {"y0": last(expected["y0"])})


def normalised(x, gain, shift, groups, activation, epsilon):
    nodes = [node("GroupNormalization", ["x", "gain", "shift"], ["y"], num_groups=groups, epsilon=epsilon)]
    y = reference(model_of(nodes, {"x": x}, {"gain": gain, "shift": shift}), {"x": x})["y"]
    return y / (1 + np.exp(-y)) if activation else y


@pytest.mark.parametrize("channels_last", [0, 1])
@pytest.mark.parametrize(
    ("skip", "biased", "dtype"),
    [(None, False, "f"), (None, False, "e"), ("whole", True, "f"), ("pixel", False, "e"), ("matrix", True, "f")],
)
def test_group_normalisation(channels_last, skip, biased, dtype):
    rng = np.random.default_rng([channels_last, len(skip or "")])
    attributes = {"groups": int(rng.choice([1, 2, 3, 6])), "activation": channels_last ^ biased, "epsilon": 0.01}
    arranged = last if channels_last else np.asarray
    constants = {"gain": normal(6), "shift": normal(6, seed=1)}
    runs = []
    for height in (6, 1):  # as long as the channels, so that a skip along the wrong axis would fit
        x = normal(2, 6, height, 6).astype(dtype)
        added = normal(*{"whole": x.shape, "pixel": (2, 6, 1, 1)}.get(skip, (2, 6)), seed=2).astype(dtype)
        summed = x.astype("f") + (added.reshape(*added.shape, *[1] * (4 - added.ndim)) if skip else 0)
        summed += normal(6, seed=3)[:, None, None] if biased else 0
        results = [normalised(summed, *constants.values(), **attributes), *[summed] * bool(skip)]
        inputs = {"x": arranged(x)} | ({"skip": arranged(added)} if skip else {})
        runs.append((inputs, {f"y{n}": arranged(each).astype(dtype) for n, each in enumerate(results)}))
    image = [2, "h", 6, 6] if channels_last else [2, 6, "h", 6]
    model = single(
        "SkipGroupNorm" if skip else "GroupNorm",
        runs[0][0],
        constants | ({"bias": normal(6, seed=3)} if biased else {}),
        order=["x", *constants, *["skip"] * bool(skip), *["bias"] * biased],
        outputs=len(results),
        domain="com.microsoft",
        shapes={"x": image} | ({"skip": image} if skip == "whole" else {}),
        channels_last=channels_last,
        **attributes,
    )
    with session(model, dims={"h": (1, 6)}) as opened:
        for inputs, expected in runs:
            assert_same(opened.run(inputs), expected, atol=5e-3 if dtype == "e" else 1e-5)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [({"groups": 4, "activation": 0}, "6 channels do not form 4 groups"), ({"groups": 2, "activation": 2}, "SiLU")],
)
def test_an_invalid_node_is_named(attributes, message):
    inputs = {"x": normal(1, 4, 4, 6), "gain": normal(6), "shift": normal(6)}
    with pytest.raises(vkplan.ModelError, match=f"node 'GroupNorm.*{message}"):
        graph_of(single("GroupNorm", inputs, domain="com.microsoft", **attributes))
