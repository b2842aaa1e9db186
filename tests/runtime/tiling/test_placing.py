"""The device's copies of boxes, against NumPy's."""

from dataclasses import replace

import numpy as np
import pytest

from support.validation import validate_python
from vkplan.runtime.device import Scope, open_device
from vkplan.runtime.tensors import Pool, locate
from vkplan.runtime.tiling import placing


def random_copy(generator, pool):
    """A source, a target, and a box of one shape in each."""
    dtype = np.dtype(generator.choice(["uint8", "float16", "float32", "int64", "complex128"]))
    lengths = generator.integers(1, 12, generator.integers(1, 5))
    is_cut = generator.integers(2, size=len(lengths))
    for room in (3, 30):
        before, after = generator.integers(room, size=(2, len(lengths))) * is_cut
        array = pool.array(tuple((before + lengths + after).tolist()), dtype)
        array.view(np.uint8)[...] = generator.integers(256, size=array.view(np.uint8).shape)
        yield array, tuple(map(slice, before.tolist(), (before + lengths).tolist()))


@pytest.mark.parametrize(("extent", "pitch"), [(4096, 1 << 18), (7, 1 << 18), (4096, 40)])
def test_a_box_is_copied_and_nothing_else(extent, pitch, monkeypatch):
    device, generator = open_device(), np.random.default_rng(extent + pitch)
    monkeypatch.setattr(device, "target", replace(device.target, max_image_extent=extent))
    monkeypatch.setattr(placing, "MAX_PITCH_BYTES", pitch)
    pool, outcomes = Pool(device, "host"), []
    with Scope(device) as scope:
        placer = placing.Placer(scope)
        for _ in range(25):
            (source, read), (target, written) = sides = list(random_copy(generator, pool))
            expected = target.copy()
            expected[written] = source[read]
            boxes = (placing.Box(*locate(array, device), array.shape, part) for array, part in sides)
            placer.start([(*boxes, source.itemsize)])
            outcomes.append((target, expected))
        placer.finish()
        for target, expected in outcomes:
            assert target.tobytes() == expected.tobytes()


def test_the_copies_use_vulkan_correctly():
    assert validate_python("-m", "pytest", "-qs", "-p", "no:cacheprovider", "-k", "a_box", __file__) == []
