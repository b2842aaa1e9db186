import numpy as np
import pytest

from support.compiling import checked
from support.net import Net

SAME = ["SAME_UPPER", "SAME_LOWER"]


@pytest.mark.parametrize("auto_pad", [*SAME, "VALID"])
def test_conv_pads_itself(auto_pad):
    net = Net()
    x = net.input(1, 3, 8, 11)
    for kernel, strides in [((3, 5), [2, 3]), ((2, 4), [1, 1]), ((1, 2), [3, 4])]:
        net.add("Conv", x, net.normal(5, 3, *kernel), strides=strides, auto_pad=auto_pad)
    net.check()


@pytest.mark.parametrize("auto_pad", SAME)
def test_conv_transpose_crops_the_odd_element_at_the_right_end(auto_pad):
    net = Net()
    x = net.input(1, 3, 4, 5)
    net.add("ConvTranspose", x, net.normal(3, 2, 3, 6), strides=[2, 3], auto_pad=auto_pad)
    net.add("ConvTranspose", x, net.normal(3, 2, 2, 2), strides=[2, 1], dilations=[2, 3], auto_pad=auto_pad)
    net.add("ConvTranspose", x, net.normal(3, 2, 1, 2), strides=[2, 3], auto_pad=auto_pad)  # narrower than its stride
    net.add("ConvTranspose", x, net.normal(3, 2, 3, 4), strides=[2, 3], output_padding=[1, 1], auto_pad=auto_pad)
    net.check()


@pytest.mark.parametrize("auto_pad", ["NOTSET", *SAME])
def test_output_shape_decides_the_crop(auto_pad):
    net = Net()
    x, w = net.input(1, 2, 5, 4), net.normal(2, 3, 3, 3)
    for shape, extra in [([10, 9], [0, 0]), ([9, 10], [1, 2]), ([12, 14], [0, 0])]:
        net.add("ConvTranspose", x, w, strides=[2, 3], output_shape=shape, output_padding=extra, auto_pad=auto_pad)
    net.check()


def test_convolution_over_four_axes():
    net = Net()
    net.add("Conv", net.input(1, 2, 3, 4, 3, 4), net.normal(3, 2, 2, 2, 1, 3), net.normal(3), pads=[1, 0] * 4)
    net.check()


def test_convolutions_of_ranged_sizes():
    net = Net()
    x = net.input("n", 4, "h", "w")
    for padding in [{"pads": [1, 0, 1, 2]}, {"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}]:
        net.add("Conv", x, net.normal(6, 2, 3, 2), net.normal(6), group=2, strides=[2, 3], **padding)
        net.add("ConvTranspose", x, net.normal(4, 3, 3, 4), net.normal(3), strides=[2, 3], **padding)
    net.check_sizes(n=(1, 3, 2), h=(1, 12, 7), w=(1, 9, 8))


@pytest.mark.parametrize(
    ("image", "block", "attributes"),
    [
        ([9], [3], {"strides": [2]}),
        ([5, 7], [2, 3], {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 2, 1]}),
        ([3, 4, 5], [1, 2, 2], {"strides": [2, 3, 1]}),
    ],
)
def test_col2im(image, block, attributes):
    pads = np.reshape(attributes.get("pads", [0] * 2 * len(image)), (2, -1)).sum(0)
    reach = (np.array(block) - 1) * attributes.get("dilations", 1) + 1
    steps = (image + pads - reach) // attributes["strides"] + 1
    net = Net()
    net.add("Col2Im", net.input(2, 3 * np.prod(block), steps.prod()), np.array(image), np.array(block), **attributes)
    net.check()


def test_deformable_convolution():
    net = Net()
    x, offset, mask = net.input(2, 6, 5, 6), net.given(net.normal(2, 36, 3, 4) * 2), net.input(2, 18, 3, 4)
    geometry = {"offset_group": 3, "strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 1, 0]}
    net.add("DeformConv", x, net.normal(4, 3, 3, 2), offset, net.normal(4), mask, group=2, **geometry)
    net.add("DeformConv", x, net.normal(5, 6, 3, 2), offset, **geometry)
    net.check()


@pytest.mark.parametrize(
    ("weights", "attributes", "message"),
    [
        ((4, 2, 3, 3), {}, "do not suit an input"),
        ((4, 1, 3, 3), {"group": 3}, "do not suit an input"),
        ((4, 3, 9, 3), {}, "a window of 9 does not fit"),
        ((4, 3, 3, 3), {"strides": [2]}, "strides has 1 values where 2"),
        ((4, 3, 3, 3), {"dilations": [0, 1]}, "has a value below 1"),
        ((4, 3, 3, 3), {"kernel_shape": [2, 2]}, "does not match weights"),
        ((4, 3, 3, 3), {"auto_pad": "SAME"}, "auto_pad 'SAME' is not"),
    ],
)
def test_bad_geometry_is_refused(weights, attributes, message):
    net = Net()
    net.add("Conv", net.input(1, 3, 6, 6), net.normal(*weights), **attributes)
    net.check_refused(message)


@pytest.mark.parametrize(
    ("kernel", "groups", "algorithm"), [(4, 1, "phases"), (3, 1, "col2im"), (7, 1, "phases"), (4, 8, "gather")]
)
def test_the_default_deconvolution_follows_the_geometry(kernel, groups, algorithm):
    net = Net()
    weights = net.normal(8, 8 // groups, kernel, kernel)
    net.add("ConvTranspose", net.input(1, 8, 5, 5), weights, strides=[2, 2], group=groups)
    assert {dispatch.algorithm for dispatch in checked(net).plan.dispatches} - {""} == {algorithm}
