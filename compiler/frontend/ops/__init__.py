"""The lowerings, with a file for each family of operators, and what some families share."""
