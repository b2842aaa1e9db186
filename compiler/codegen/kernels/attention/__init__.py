"""softmax(Q·K)·V in one kernel, whose scores never reach memory."""
