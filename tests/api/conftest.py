import json
from dataclasses import dataclass

import pytest

from vkplan.cli import main


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def errors(self):
        return [line for line in self.err.splitlines() if line.startswith("error: ")]

    @property
    def json(self):
        return json.loads(self.out, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run a command in this process and an empty folder, and check its exit code."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VKPLAN_TRACEBACK", "1")

    def run(*arguments, code=0):
        with pytest.raises(SystemExit) as exit:
            main(list(map(str, arguments)))
        outcome = Outcome(exit.value.code, *capsys.readouterr())
        assert code is None or outcome.code == code, outcome.out + outcome.err
        return outcome

    return run
