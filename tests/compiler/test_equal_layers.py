"""Equal layers are scheduled, written and compiled once, however many a model has."""

from unittest import mock

from support.compiling import compiled
from support.decoders import NEW, PAST, decoder
from vkplan.compiler.passes.target import choose_schedules
from vkplan.compiler.plan import assembly


def work_for(layers):
    with (
        mock.patch.object(choose_schedules, "candidates", wraps=choose_schedules.candidates) as searches,
        mock.patch.object(assembly, "source_of", wraps=assembly.source_of) as sources,
        mock.patch.object(assembly, "compile_glsl", wraps=assembly.compile_glsl) as builds,
    ):
        compiled(decoder("grouped", layers), dims={"batch": 1, NEW: (1, 8), PAST: (0, 31)}, state="auto")
    return len(searches.mock_calls), len(sources.mock_calls), len(builds.mock_calls)


def test_more_layers_cost_no_more_searches_or_shaders():
    assert all(few := work_for(3))
    assert work_for(6) == few
