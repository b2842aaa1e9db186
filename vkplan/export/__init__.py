"""A plan as a C project. `project/` is the part that is the same for every plan."""
