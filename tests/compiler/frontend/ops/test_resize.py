import numpy as np
import pytest

from support.net import Net

TRANSFORMS = ["half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "align_corners", "asymmetric"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


def scales(*values):
    return None, np.float32([1, 1, *values])


def sizes(*values):
    return None, None, np.array(values)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_nearest_picks_the_same_element(transform, rounding):
    net = Net()
    x = net.input(1, 2, 14, 20)
    for target in [scales(2, 3), scales(0.5, 1.5), scales(0.6, 1.7), sizes(1, 2, 6, 1), sizes(1, 2, 46, 6)]:
        net.add("Resize", x, *target, coordinate_transformation_mode=transform, nearest_mode=rounding)
    net.check(rtol=0, atol=0)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_interpolation(transform, mode):
    net = Net()
    x = net.input(1, 3, 7, 4)
    for target in [scales(2, 2), scales(0.6, 1.7), sizes(1, 3, 3, 9), sizes(1, 3, 7, 2)]:
        net.add("Resize", x, *target, mode=mode, coordinate_transformation_mode=transform)
    net.check()


def test_cubic_options_and_volumes():
    net = Net()
    net.add("Resize", net.input(1, 2, 5, 6), *scales(1.5, 0.7), mode="cubic", cubic_coeff_a=-0.5, exclude_outside=1)
    net.add("Resize", net.input(1, 2, 3, 4, 5), *scales(2, 0.5, 1.3), mode="linear")
    net.check()


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("exclude_outside", [0, 1])
def test_antialiasing(mode, exclude_outside):
    net = Net()
    x = net.input(1, 2, 17, 12)
    for target in [scales(0.3, 0.5), sizes(1, 2, 5, 20)]:
        net.add("Resize", x, *target, mode=mode, antialias=1, exclude_outside=exclude_outside)
    net.check()


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_aspect_ratio_is_kept(policy):
    net = Net()
    x = net.input(1, 2, 6, 9)
    for mode in ("nearest", "linear"):
        net.add("Resize", x, *sizes(7, 10), axes=[3, 2], mode=mode, keep_aspect_ratio_policy=policy)
    net.check()


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_crops_extrapolate(mode):
    net = Net()
    x, roi = net.input(1, 2, 6, 9), np.float32([0, 0, 0.13, -0.21, 1, 1, 1.27, 0.83])
    crop = {"mode": mode, "coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0}
    net.add("Resize", x, roi, None, np.array([1, 2, 5, 7]), **crop)
    net.add("Resize", x, net.given(roi), None, np.array([1, 2, 1, 7]), **crop)
    net.check()


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_opsets(mode):
    for opset, operator, factors in [(9, "Upsample", [1, 1, 2, 1.5]), (10, "Resize", [1, 1, 0.6, 2.5])]:
        net = Net(opset=opset)
        net.add(operator, net.input(1, 2, 7, 4), np.float32(factors), mode=mode)
        net.check()
    net = Net(opset=7)
    net.add("Upsample", net.input(1, 2, 3, 4), scales=[1.0, 1.0, 3.0, 2.0], mode=mode)
    net.check()


@pytest.mark.parametrize(
    "attributes", [{}, {"nearest_mode": "floor"}, {"mode": "linear"}, {"mode": "linear", "antialias": 1}], ids=str
)
def test_ranged_sizes(attributes):
    net = Net()
    x = net.input(1, 2, "h", "w")
    net.add("Resize", x, *scales(2, 0.7), **attributes)
    net.add("Resize", x, *sizes(1, 2, 6, 5), **attributes)
    net.add("Resize", x, None, None, net.add("Shape", net.input(1, 2, "w", "h")), **attributes)
    net.check_sizes(h=(2, 30, 14), w=(2, 46, 10))


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ((), "exactly one of scales and sizes"),
        (scales(2, 0), "not all positive"),
        (sizes(4, 4), "sizes must have shape"),
    ],
)
def test_bad_targets_are_refused(target, message):
    net = Net()
    net.add("Resize", net.input(1, 2, 3, 3), *target)
    net.check_refused(message)


def test_integer_images():
    net = Net()
    x = net.given(net.rng.integers(0, 256, (1, 2, 7, 8), np.uint8))
    for mode in ("nearest", "linear"):
        net.add("Resize", x, *scales(2, 0.5), mode=mode)
    net.check()


def test_a_scale_that_is_no_simple_ratio_gives_the_same_sizes():
    net = Net()
    net.add("Resize", net.input(1, 1, "w"), *scales(0.7071067))
    net.check_sizes(w=(2, 99, 1393, 30000))
