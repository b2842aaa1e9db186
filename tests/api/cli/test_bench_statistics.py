import pytest

from support.plans import doubling
from vkplan.cli import bench
from vkplan.runtime.statistics import Statistics


@pytest.mark.parametrize(
    ("raw", "columns"),
    [
        ({"VGPRs": 97, "Spilled VGPRs": 0}, {"registers": 97, "spills": 0}),
        ({"Scratch Memory Size": 512}, {"spills": 512}),
        ({}, {}),
    ],
)
def test_a_profile_shows_what_the_driver_reports(cli, monkeypatch, raw, columns):
    monkeypatch.setattr(bench, "dispatch_statistics", lambda plan, device: [Statistics(raw)])
    doubling().save("p.vkplan")
    arguments = ("bench", "p.vkplan", "--runs", 1, "--profile")
    (dispatch,) = cli(*arguments, "--json").json["profile"]["dispatches"]
    assert ({"registers": None, "spills": None, "statistics": raw} | columns).items() <= dispatch.items()
    header, row = (line.split() for line in cli(*arguments).out.splitlines()[:2])
    assert header[5:-2] == list(columns) and row[5:] == list(map(str, columns.values()))
