"""A layer for one row: `cells` follows the weights, `schedule` emits and `choice` chooses."""
