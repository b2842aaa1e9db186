from dataclasses import dataclass

import pytest

from vkplan.request.compilation import Request


@dataclass
class Work:
    imports: int = 0
    compilations: int = 0


@pytest.fixture
def work(monkeypatch, tmp_path):
    """Starting from an empty cache."""
    monkeypatch.setenv("VKPLAN_CACHE", str(tmp_path / "cache"))
    done, imported, compile_imported = Work(), Request.imported, Request.compile_imported

    def importing(*arguments):
        done.imports += 1
        return imported(*arguments)

    def compiling(*arguments):
        done.compilations += 1
        return compile_imported(*arguments)

    monkeypatch.setattr(Request, "imported", importing)
    monkeypatch.setattr(Request, "compile_imported", compiling)
    return done
