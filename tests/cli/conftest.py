import json
from typing import NamedTuple

import pytest

from tensorweld.cli.main import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


class Command:
    """Runs `tensorweld` in this process."""

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(each) for each in arguments])
        return Outcome(stop.value.code or 0, *self._capsys.readouterr())

    def text(self, *arguments):
        outcome = self(*arguments)
        assert (outcome.status, outcome.err) == (0, "")
        return outcome.out

    def json(self, *arguments):
        return json.loads(self.text(*arguments, "--json"))

    def error(self, *arguments):
        outcome = self(*arguments)
        assert (outcome.status, outcome.out) == (1, "")
        assert outcome.err.startswith("error: ") and outcome.err.count("\n") <= 12
        assert "a bug" not in outcome.err
        return outcome.err


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command(capsys)
