"""For each template: the schedules that are legal for a node, and the accessors that one needs."""
