"""The choice of memory, on each family's table."""

import pytest

from support.memory_tables import GIB, MIB, TABLES
from vkplan.runtime.memory_types import CACHED, COHERENT, LOCAL, VISIBLE

BLOCKS = [("arena", MIB), ("weights", MIB), ("input", MIB), ("output", 1024), ("output", MIB), ("control", 16)]


def chosen(name, role, nbytes, used=(0, 0, 0), allowed=-1):
    """The place and the flags of each choice."""
    table = TABLES[name]
    choices = table.choices(table.places_of_block(role, nbytes), nbytes, allowed, used)
    return [(place, table.types[index].flags) for place, index in choices]


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("nvidia", [0x1, 0x1, 0x7, 0xE, 0x1, 0xE]),
        ("nvidia, all mappable", [0x1, 0x1, 0x7, 0xE, 0x1, 0xE]),
        ("amd", [0x1, 0x1, 0x7, 0xE, 0x1, 0xE]),
        ("intel arc", [0x1, 0x1, 0x7, 0xE, 0x1, 0xE]),
        ("amd integrated", [0x1, 0x7, 0x7, 0xE, 0x1, 0xE]),
        ("intel integrated", [0x1, 0x7, 0x7, 0xF, 0xF, 0xF]),
        ("apple", [0x1, 0xF, 0xF, 0xF, 0xF, 0xF]),
        ("adreno", [0x7, 0x7, 0x7, 0xF, 0xF, 0xF]),
        ("mali", [0x7, 0x7, 0x7, 0xB, 0xB, 0x7]),
        ("videocore", [0x7] * 6),
    ],
)
def test_the_first_choice_for_each_block(name, flags):
    assert [chosen(name, *block)[0][1] for block in BLOCKS] == flags


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize(("role", "nbytes"), BLOCKS)
@pytest.mark.parametrize("used", [0, 100 * GIB])
def test_every_choice_is_sound(name, role, nbytes, used):
    needs = {"device": 0, "host": VISIBLE, "control": VISIBLE | COHERENT}
    needs |= {"upload": LOCAL | VISIBLE | COHERENT, "shared": LOCAL | VISIBLE | CACHED}
    choices = chosen(name, role, nbytes, [used] * 3)
    assert choices and all(flags & needs[place] == needs[place] and flags < 0x10 for place, flags in choices)
    if choices[0][0] == "host" and name != "videocore":
        assert choices[0][1] & CACHED


def test_a_large_input_leaves_a_small_window_alone():
    assert chosen("nvidia", "input", 60 * MIB)[0] == ("upload", 0x7)
    assert chosen("nvidia", "input", 62 * MIB)[0] == ("device", 0x1)
    assert chosen("nvidia", "input", 60 * MIB, used=(0, 0, 200 * MIB))[0] == ("device", 0x1)
    assert chosen("nvidia, all mappable", "input", GIB + 1)[0] == ("device", 0x1)
    assert chosen("mali", "input", 3 * GIB)[0] == chosen("mali", "weights", 3 * GIB)[0] == ("upload", 0x7)


def test_the_host_takes_what_the_device_has_no_room_for():
    assert [flags for _, flags in chosen("nvidia", "weights", GIB)] == [0x1, 0x0, 0x6, 0xE]
    assert [flags for _, flags in chosen("nvidia", "weights", GIB, used=(7 * GIB + 1, 0, 0))] == [0x0, 0x6, 0xE, 0x1]
    assert chosen("nvidia", "weights", GIB, used=(7 * GIB, 0, 0))[0] == ("device", 0x1)
    assert chosen("amd integrated", "weights", GIB) == [("device", 0x6), ("device", 0xE)]
    assert chosen("mali", "weights", 5 * GIB) == []


def test_a_full_host_does_not_send_outputs_to_uncached_memory():
    assert chosen("nvidia", "output", 1024, used=(0, 16 * GIB, 0))[0] == ("host", 0xE)


def test_only_the_types_that_a_resource_allows_are_chosen():
    assert chosen("nvidia", "arena", MIB, allowed=0b01001) == [("device", 0x0), ("device", 0xE)]
