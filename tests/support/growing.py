"""InferenceSessions that meet many sizes."""

import numpy as np

import vkplan
from support.oracle import reference


def agree(model, runs, session=None):
    """A new session knows only what the cache holds, as one in a new process does."""
    session = session or vkplan.InferenceSession(model)
    for feeds in runs:
        for ours, theirs in zip(session.run(None, feeds), reference(model, feeds).values(), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4, strict=True)
    return session
