"""The intermediate representation: scalar expressions, a few primitives, and the graph that holds them."""
