from pathlib import Path

import click
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import vkplan
from vkplan import cli
from vkplan.cli import parsing
from vkplan.progress import printable


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x=1,3,32:1280:32,1:9", ("x", (1, 3, (32, 1280, 32), (1, 9)))),
        ("scalar=", ("scalar", ())),
        ("a/b:0=c=[1, 2]", ("a/b:0=c", (1, 2))),
        ("'x'=(5,)", ("'x'", (5,))),
    ],
)
def test_shapes(text, expected):
    assert parsing.named(parsing.shape)(text) == expected


def test_constants(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("k=v.npy").touch()
    texts = ["sr=16000", "s=0, 1.5e0,-2", "m=[[1],[2]]", "a=b=True", "w=k=v.npy"]
    expected = [("sr", 16000), ("s", [0, 1.5, -2]), ("m", [[1], [2]]), ("a=b", True), ("w", Path("k=v.npy"))]
    assert list(map(parsing.constant, texts)) == expected


def test_of_two_readings_of_a_named_path_the_existing_file_wins(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert parsing.named_path("a=b=c.npy", ["a", "a=b"]) == ("a=b", Path("c.npy"))
    Path("b=c.npy").touch()
    assert parsing.named_path("a=b=c.npy", ["a", "a=b"]) == ("a", Path("b=c.npy"))
    assert parsing.named_path("b=c.npy", ["a"]) == (None, Path("b=c.npy"))


PIECES = st.sampled_from([*"=,:x/[]-.e01 ٣\0\x1b\udcff", "9" * 5000, "1e999", "nan", "fit", "[" * 2000, "true", ".npy"])
TEXT = st.lists(PIECES, max_size=7).map("".join) | st.text(max_size=8)
OPTIONS = [
    (name, option.opts[-1])
    for name, command in cli.vkplan.commands.items()
    for option in command.params
    if isinstance(option, click.Option) and not option.is_flag
]


@settings(
    derandomize=True, deadline=None, max_examples=600, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
@given(st.sampled_from(OPTIONS), st.sampled_from(["", "x="]), TEXT)
def test_any_text_for_an_option_ends_in_a_usage_error_or_an_error(tmp_path, monkeypatch, option, name, text):
    """The file is missing, so text that is accepted ends in an error too, after every check of the options."""
    monkeypatch.chdir(tmp_path)
    command, flag = option
    with pytest.raises((click.UsageError, vkplan.Error)):
        cli.vkplan.main([command, "absent", flag, name + text], standalone_mode=False)


@settings(derandomize=True)
@given(st.text())
def test_shown_text_holds_no_control_character(text):
    assert printable(text).isprintable()
    assert printable(text) == text or not text.isprintable()
