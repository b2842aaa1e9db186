"""The intermediate representation: scalar expressions, a few primitives, and the graph that holds them."""

# `expr` and `algebra` import each other, and `expr` has to start.
from vkplan.compiler.ir import expr as expr
