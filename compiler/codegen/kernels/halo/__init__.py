"""Contract a window on tensor cores: `patches` places, `schedule` emits, `work` prices and `choice` chooses."""
