"""Windows over few channels, a strip of outputs for each thread.

`stencil` recognises, `schedule` emits, `work` prices and `choice` chooses.
"""
