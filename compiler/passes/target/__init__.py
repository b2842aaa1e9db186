"""The passes that choose for a device: precision, packing, layouts and schedules."""
