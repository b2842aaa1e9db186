"""Whether one trace is right over whole ranges of sizes."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import islice

import torch

from vkplan.pytorch.assumptions import Assumptions, Axis, Sizes, Ties
from vkplan.pytorch.exporting import Export, Function
from vkplan.runtime.format.errors import ModelError

_SIZES_TRIED = 256  # of an axis, from its start and again over its length
_WITNESSES = 2  # for each way of breaking the assumptions


def resized(name: str, tensor: torch.Tensor, sizes: Sizes) -> torch.Tensor:
    """Cut or repeated, so that indices and masks stay valid."""
    for axis, size in enumerate(tensor.shape):
        if (wanted := sizes.get((name, axis), size)) != size:
            padded = tensor if size else tensor.new_zeros(*tensor.shape[:axis], 1, *tensor.shape[axis + 1 :])
            tensor = padded.index_select(axis, torch.arange(wanted, device=tensor.device) % max(size, 1))
    return tensor


def sound_ties(
    export: Export, function: Function, inputs: Mapping[str, torch.Tensor], ranges: Mapping[Axis, range]
) -> Ties:
    """Which axes must be equal for the trace to be right over these ranges. It is an error if that is not enough.

    Most assumptions only chose among PyTorch's own kernels. So where one fails, the trace is put to the test.
    """
    traced = {(name, axis): inputs[name].shape[axis] for name, axis in ranges}
    known = export.assumptions.ties
    # As a mask's axes go with its tokens': code may allow them to differ, and then does something else.
    firsts = {(axis[1], traced[axis], ranges[axis]): axis for axis in reversed(known.values())}
    alike = {axis: firsts[tie[1], traced[tie], ranges[tie]] for axis, tie in known.items()}

    def agrees(sizes: Sizes) -> bool | None:
        return _agree(export, function, [_noisy(resized(name, each, sizes)) for name, each in inputs.items()])

    for ties in [known] if alike == known else [known, alike]:
        if (sizes := _counterexample(_suspects(export.assumptions, ranges, traced, ties), agrees)) is None:
            return ties
    assert sizes is not None
    differing = [axis for axis in dict.fromkeys(alike.values()) if sizes[axis] != traced[axis]]
    there, here = (
        " and ".join(f"axis {axis} of '{name}' is {at[name, axis]}" for name, axis in differing)
        for at in (sizes, traced)
    )
    raise ModelError(
        f"the module's code takes another path where {there} than where {here}, and a plan holds one; "
        "narrow the range, or give it a multiple"
    )


def _suspects(
    assumptions: Assumptions, ranges: Mapping[Axis, range], traced: Sizes, ties: Ties
) -> dict[frozenset[str], list[Sizes]]:
    """The sizes that break each set of assumptions, smallest first, as one axis at a time runs through its range."""
    found: defaultdict[frozenset[str], dict[tuple[int, ...], Sizes]] = defaultdict(dict)
    ends = ({axis: sizes[end] for axis, sizes in ranges.items()} for end in (0, -1))
    for others in (traced, *ends):
        for moving in dict.fromkeys(ties.values()):
            allowed = ranges[moving]
            for size in {*allowed[:_SIZES_TRIED], *allowed[:: -(len(allowed) // _SIZES_TRIED | 1)]}:
                sizes = {axis: size if tie == moving else others[tie] for axis, tie in ties.items()}
                if broken := assumptions.broken(sizes):
                    found[broken][tuple(sizes.values())] = sizes
    return {broken: [points[key] for key in sorted(points, key=math.prod)] for broken, points in found.items()}


def _counterexample(
    suspects: Mapping[frozenset[str], Sequence[Sizes]], agrees: Callable[[Sizes], bool | None]
) -> Sizes | None:
    cleared: set[str] = set()
    for broken in sorted(suspects, key=lambda each: (len(each), sorted(each))):
        if broken <= cleared:
            continue
        points = suspects[broken]
        doubling = sorted({min(2**power, len(points)) - 1 for power in range(len(points).bit_length() + 1)})
        verdicts = ((points[at], verdict) for at in doubling if (verdict := agrees(points[at])) is not None)
        for sizes, verdict in islice(verdicts, _WITNESSES):
            if not verdict:
                return sizes
            cleared |= broken
    return None


def _noisy(tensor: torch.Tensor) -> torch.Tensor:
    """An example is often zeros, on which two paths may agree."""
    if not tensor.is_floating_point():
        return tensor
    return torch.rand(tensor.shape, generator=torch.Generator().manual_seed(0)).to(tensor)


def _agree(export: Export, function: Function, inputs: Sequence[torch.Tensor]) -> bool | None:
    """None if the module itself has no answer for these inputs."""
    try:
        with torch.random.fork_rng([]):  # so that both draw the same numbers
            expected = function(*(each.clone() for each in inputs))
    except Exception:
        return None
    try:
        with torch.random.fork_rng([]):
            pairs = list(zip(export.replay(inputs), expected, strict=True))
    except Exception:
        return False
    return all(got.shape == wanted.shape and _is_close(got, wanted) for got, wanted in pairs)


def _is_close(got: torch.Tensor, wanted: torch.Tensor) -> bool:
    if not wanted.is_floating_point():
        return bool(torch.equal(got, wanted))
    tolerance = max(1e-4, 8 * torch.finfo(wanted.dtype).eps)
    got, wanted = (each.float().nan_to_num(0, 0, 0) for each in (got, wanted))
    return bool((got - wanted).norm() <= tolerance * wanted.norm())
