import numpy as np
import pytest

from support.net import Net

PADDINGS = ["zeros", "border", "reflection"]


def sample_every_way(net, x, grid, mode):
    for padding in PADDINGS:
        for align_corners in (0, 1):
            net.add("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=align_corners)


@pytest.mark.parametrize(
    ("opset", "mode", "space"),
    [
        (16, "bilinear", (5, 7)),
        (16, "bicubic", (5, 7)),
        (20, "nearest", (5, 7)),
        (20, "linear", (2, 6)),
        (20, "cubic", (4, 3)),
        (20, "nearest", (3, 4, 5)),
        (20, "linear", (3, 4, 5)),
    ],
)
def test_grid_sample(opset, mode, space):
    net = Net(opset=opset)
    grid = net.given(net.normal(2, *[4] * len(space), len(space)) * 1.5)
    sample_every_way(net, net.input(2, 5, *space), grid, mode)
    net.check()


def test_nearest_rounds_halves_to_even():
    net = Net()
    steps = np.arange(-16, 17, dtype=np.float32) / 8
    sample_every_way(net, net.input(1, 1, 4, 5), net.given(np.stack(np.meshgrid(steps, steps), -1)[None]), "nearest")
    net.check(rtol=0, atol=0)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_wild_coordinates_spoil_nothing_else(mode):
    net = Net()
    image = net.normal(1, 1, 3, 3)
    grid = np.float32([[0, 0], [1e30, -1], [-np.inf, 1], [3e9, 3e9], [np.nan, 0]]).reshape(1, 1, 5, 2)
    x, grid = net.given(image), net.given(grid)
    for padding in PADDINGS:
        net.add("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=1)
    zeros, border, reflection = (y.ravel()[:4] for y in net.run())
    plane = image[0, 0]
    np.testing.assert_allclose(zeros, [plane[1, 1], 0, 0, 0], atol=1e-6)
    np.testing.assert_allclose(border, [plane[1, 1], plane[0, 2], plane[2, 0], plane[2, 2]], atol=1e-6)
    assert np.abs(reflection[:, None] - plane.ravel()).min(1).max() < 1e-6


@pytest.mark.parametrize("align_corners", [0, 1])
def test_affine_grid(align_corners):
    net = Net()
    net.add("AffineGrid", net.input(2, 2, 3), np.array([2, 3, 4, 5]), align_corners=align_corners)
    net.add("AffineGrid", net.input(2, 3, 4), np.array([2, 3, 2, 4, 5]), align_corners=align_corners)
    net.check()


def test_warping_at_ranged_sizes():
    net = Net()
    x = net.input("n", 3, "h", "w")
    grid = net.add("AffineGrid", net.input("n", 2, 3), net.add("Shape", x))
    for padding in PADDINGS:
        net.add("GridSample", x, grid, padding_mode=padding)
    net.check_sizes(n=(1, 3, 2), h=(2, 12, 7), w=(2, 9, 8), atol=1e-4)


REGIONS = np.float32([[1.2, 0.7, 15.1, 11.3], [4, 4, 4.5, 5], [-6.1, -3.2, 9.3, 30.4], [40, 40, 50, 50], [3, 5, 3, 5]])


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("sampling_ratio", [0, 2])
def test_roi_align(mode, sampling_ratio):
    net = Net(opset=16)
    inputs = net.input(2, 3, 8, 9), net.given(REGIONS), net.given(np.array([0, 1, 1, 0, 1]))
    bins = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, "sampling_ratio": sampling_ratio}
    for transform in ("half_pixel", "output_half_pixel"):
        net.add("RoiAlign", *inputs, mode=mode, coordinate_transformation_mode=transform, **bins)
    net.check()


def test_max_roi_pool():
    net = Net(opset=21)
    rois = net.given(np.column_stack([np.float32([0, 1, 1, 0, 1]), REGIONS]))
    net.add("MaxRoiPool", net.input(2, 3, 8, 9), rois, pooled_shape=[2, 3], spatial_scale=0.5)
    net.check()
