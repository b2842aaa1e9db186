"""From a scheduled graph to a plan: the program, its barriers, its memory and its bindings."""
