"""However a model is used, it is parsed and described once."""

from unittest.mock import Mock

import numpy as np
import onnx
import pytest

import vkplan
from support.small_models import doubling, normal
from vkplan import backend
from vkplan.compiler.frontend import loading, model


@pytest.fixture
def reads(monkeypatch):
    """Gives how often a model has been loaded, and described."""
    loads, descriptions = Mock(wraps=loading._load), Mock(wraps=model.describe)
    monkeypatch.setattr(loading, "_load", loads)
    monkeypatch.setattr(model, "describe", descriptions)
    return lambda: (loads.call_count, descriptions.call_count)


@pytest.mark.parametrize(
    "command",
    [
        "compile",
        "compile --target mali --target portable --sample x.npy",
        "inspect",
        "inspect --html m.html",
        "verify",
        "verify -i x.npy",
    ],
)
def test_by_a_command(cli, reads, command):
    onnx.save(doubling(), "m.onnx")
    np.save("x.npy", normal(2, 3))
    cli(*command.split(), "m.onnx")
    assert reads() == (1, 1)


def test_by_an_inference_session(reads):
    session = vkplan.InferenceSession(doubling(("n", 3)))
    for rows in (1, 2):
        session.run(None, {"x": normal(rows, 3)})
    assert reads() == (1, 1)


def test_by_the_backend(reads):
    prepared = backend.prepare(doubling(("n", 3)))
    for rows in (1, 2):
        prepared.run([normal(rows, 3)])
    assert reads() == (1, 1)
