"""The intermediate representation: scalar expressions, a few primitives, and the graph that holds them."""

from vkplan.compiler.ir import algebra as algebra  # it enters the rules that index arithmetic needs
