"""Running inputs that are larger than a plan takes: cutting them, and joining the outputs."""
