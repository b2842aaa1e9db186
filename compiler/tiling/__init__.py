"""What a model does along each axis of its inputs, so that a run can cut them into tiles."""
