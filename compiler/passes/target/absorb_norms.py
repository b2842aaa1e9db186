"""Let a product of one row normalise that row itself.

Each of its workgroups does so again, which takes less time than a dispatch would. The reduction stays for the sizes at
which the product has more rows, and runs only then.
"""

from dataclasses import replace

from vkplan.compiler.codegen.selector import has_few_rows
from vkplan.compiler.ir.dtypes import F32
from vkplan.compiler.ir.expr import FALSE, TRUE, Checked
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.indexing import extent
from vkplan.compiler.ir.inversion import invert
from vkplan.compiler.ir.nodes import Contract, Node, Normalisation, Reduce
from vkplan.compiler.ir.rewriting import find, substitution
from vkplan.compiler.passes.fusion import fits_one_kernel, joint_origin, loads_of
from vkplan.compiler.passes.options import Options


def absorb_norms(graph: Graph, options: Options) -> None:
    for node in graph:
        if not isinstance(node, Reduce) or not _is_normalisation(node) or graph.is_output(node.outputs[0]):
            continue
        readers = graph.readers(node.outputs[0])
        absorbing = [each for reader in readers if (each := _absorbing(node, reader, options))]
        if len(absorbing) == len(readers) and all(fits_one_kernel(each, graph, options.target) for each in absorbing):
            for reader, each in zip(readers, absorbing, strict=True):
                graph.replace([reader], [each])


def _is_normalisation(node: Reduce) -> bool:
    stores_one_row = not node.stores and len(node.row_stores) == len(node.row) == 1 and node.row_stores[0].guard is TRUE
    in_fp32 = all(stage.body.dtype.register is F32 for stage in node.stages)
    return stores_one_row and in_fp32 and not find(Checked, node.expressions())


def _absorbing(norm: Reduce, reader: Node, options: Options) -> Contract | None:
    if not isinstance(reader, Contract) or has_few_rows(reader, options) is FALSE:
        return None
    (store,), (along,), (k,) = norm.row_stores, norm.row, reader.k
    if loads_of(reader, norm.outputs) != [reader.left] or extent(along) != extent(k):
        return None
    point = invert(store.index, store.target.shape, reader.left.args)
    if point is None or point.get(along) is not k or any(k in point[axis].variables for axis in norm.axes):
        return None
    normalisation = Normalisation(norm.stages, store.body).rewritten(substitution(point))
    return replace(reader, normalisation=normalisation, origin=joint_origin(norm, reader))
