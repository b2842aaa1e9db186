"""What a dispatch tells people: its operands' formats, and its registers."""

from dataclasses import replace

import pytest

from support import weight_formats
from support.compiling import compiled
from support.large_layers import large_model
from support.marks import slow
from support.net import Net
from vkplan.compiler.codegen.kernels import cost_model
from vkplan.compiler.codegen.register_estimates import estimated_registers
from vkplan.compiler.codegen.selector import candidates, usual_sizes
from vkplan.compiler.passes.options import Options
from vkplan.runtime.format.families import PRESETS

ON_TENSOR_CORES = "multiplied as float16 on tensor cores"


@pytest.mark.parametrize(
    ("weights", "options", "formats"),
    [
        ("plain", {}, "float32 × float32, multiplied as float32"),
        ("plain", {"algorithm": ["matrix"]}, "float32 × float32, multiplied as 3 pieces of bfloat16 on tensor cores"),
        ("plain", {"precision": "fp16"}, f"float32 × float16, {ON_TENSOR_CORES}"),
        ("plain", {"precision": "fp16", "algorithm": ["halves"]}, "float32 × float16, multiplied as float16"),
        ("int8", {}, "float32 × 8-bit codes with scales, multiplied as float32"),
        ("4 bits", {"precision": "fp16"}, f"float32 × 4-bit codes in blocks of 32 with scales, {ON_TENSOR_CORES}"),
        ("int4 blocks", {}, "float32 × 4-bit codes in blocks of 32 with scales and zero points, multiplied as float32"),
        ("2 bits", {}, "float32 × 2-bit codes in blocks of 32 with scales, multiplied as float32"),
    ],
)
def test_a_product_names_the_formats_of_its_factors(weights, options, formats):
    net = Net()
    weight_formats.FORMATS[weights](net, net.input(64, 128), 128, 64)
    (dispatch,) = compiled(net.model(), PRESETS["nvidia-server"], **options).plan.dispatches
    assert dispatch.formats == formats


class Priced(float):
    """A cost that remembers the registers of its work."""


@pytest.mark.parametrize("preset", ["nvidia-server", *slow("amd-rdna3", "intel-xe2", "adreno")])
@pytest.mark.parametrize("layer", ["residual_block", "products_of_inputs", *slow("layers_in_bytes", "dilated_windows")])
def test_the_estimate_that_is_shown_is_the_one_that_was_priced(preset, layer, monkeypatch):
    def priced(kernel, work, *rest, estimate=cost_model.estimate):
        (cost := Priced(estimate(kernel, work, *rest))).registers = work.registers
        return cost

    result = compiled(large_model(layer), target := PRESETS[preset], precision="fp16")
    assert all(0 < dispatch.estimated_registers <= target.registers for dispatch in result.plan.dispatches)
    monkeypatch.setattr(cost_model, "estimate", priced)
    options, compared = Options(target=target, precision="fp16", prices_all=False), 0
    for node in result.graph.primitives():
        for forced in ((), ("tiled",), ("halves",), ("winograd",)):
            sizes = usual_sizes(node, options)
            for cost, schedule in candidates(node, replace(options, algorithms=frozenset(forced)), sizes)[::10]:
                if isinstance(cost, Priced):
                    assert estimated_registers(schedule, node, target, sizes) == cost.registers, schedule
                    compared += 1
    assert compared
