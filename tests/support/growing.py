"""InferenceSessions that meet many sizes."""

import numpy as np

import vkplan
from support.oracle import reference


def agree(model, runs, session=None, tolerance=1e-4):
    """A new session knows only what the cache holds, as one in a new process does."""
    session = session or vkplan.InferenceSession(model)
    for feeds in runs:
        outputs = [item for each in session.run(None, feeds) for item in (each if isinstance(each, list) else [each])]
        for ours, theirs in zip(outputs, reference(model, feeds).values(), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, strict=True)
    return session
