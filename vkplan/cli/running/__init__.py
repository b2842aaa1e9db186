"""How `vkplan run` takes many files through one plan."""
