"""Compiling for described devices, and checking the passes with the NumPy evaluator. None of it needs a driver."""

from dataclasses import dataclass, replace

import numpy as np

from support import oracle
from vkplan.compiler.codegen.selector import candidates
from vkplan.compiler.frontend.loading import load_model
from vkplan.compiler.ir.evaluate import Evaluator
from vkplan.compiler.ir.graph import Graph
from vkplan.request.compilation import Request
from vkplan.runtime.format import target as vulkan
from vkplan.runtime.format.target import Target
from vkplan.runtime.plan import Plan

LARGE_GPU = Target(
    name="large GPU",
    kind="discrete",
    features=(
        vulkan.CONVERTS_TINY_HALVES,
        vulkan.COOPERATIVE_MATRIX,
        vulkan.FLOAT16,
        vulkan.FLOAT64,
        vulkan.IEEE_BUILT_INS,
        vulkan.INT64,
        vulkan.INT64_ATOMICS,
        vulkan.KEEPS_SPECIAL_DOUBLES,
        vulkan.KEEPS_SPECIAL_HALVES,
        vulkan.KEEPS_SPECIAL_SINGLES,
        vulkan.KEEPS_TINY_HALVES,
        vulkan.ROUNDS_HALVES_EVENLY,
        vulkan.STORAGE_8BIT,
        vulkan.STORAGE_16BIT,
        vulkan.SUBGROUP_SHUFFLE,
        vulkan.WORKGROUP_FENCES,
    ),
    subgroup_size=32,
    fragments=((16, 16, 16),),
    cores=132,
    max_invocations=1024,
    max_shared_bytes=48 << 10,
    max_binding_bytes=(1 << 32) - 1,
    max_allocation_bytes=(1 << 32) - (1 << 21),
    max_storage_buffers=1 << 20,
    max_storage_images=1 << 20,
    max_sampled_images=1 << 20,
    max_image_extent=1 << 15,
    registers=255,
    core_registers=1 << 16,
)


@dataclass
class Compiled:
    plan: Plan
    graph: Graph  # after every pass

    @property
    def kernels(self):
        return [dispatch.kernel for dispatch in self.plan.dispatches]

    @property
    def formats(self):
        """The stored number format of each tensor that reaches memory, by name."""
        return {tensor.name: tensor.format for tensor in self.plan.tensors}

    def evaluate(self, feeds, **sizes):
        arrays = Evaluator(sizes=sizes).run_graph(self.graph, [feeds[value.name] for value in self.graph.inputs])
        return {value.name: array for value, array in zip(self.graph.outputs, arrays, strict=True)}


def compiled(model, target=LARGE_GPU, **options):
    request = Request.checked(target=target, **options)
    imported = request.imported(load_model(model))
    return Compiled(request.compile_imported(imported), imported.graph)


def every_candidate(node, options, sizes):
    """For a stand-in for `choose_schedules.candidates`, which is asked only for those that may be the best guess."""
    return candidates(node, replace(options, prices_all=True), sizes)


def checked(net, outputs=None, **options):
    """Compile a Net, and see that the passes kept its meaning. Under fp16 they round packed weights."""
    model = net.model(outputs)
    result, expected = compiled(model, **options), oracle.reference(model, net.feeds)
    scale = max(np.abs(np.nan_to_num(array.astype(float))).max(initial=0) for array in expected.values())
    error = 4e-3 if options.get("precision") == "fp16" else 1e-5
    oracle.assert_same(result.evaluate(net.feeds), expected, rtol=0, atol=error * scale)
    return result
