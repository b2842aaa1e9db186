"""Contract on tensor cores, for any operands: `schedule` emits, `work` prices and `choice` chooses."""
