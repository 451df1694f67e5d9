"""`example` gives someone without a checkout the bundled files."""

from pathlib import Path

import pytest
from click.testing import CliRunner

from cli.example import example
from support import ROOT
from trunktune.flow.config_file import read_config


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(example, arguments)


def test_every_listed_example_is_copied_and_a_config_finds_its_sample(run, tmp_path):
    samples, configs = (line.partition(": ")[2].split(", ") for line in run().output.splitlines())
    assert "helpdesk.csv" in samples and "tools.yaml" in configs
    for name in configs:
        assert run(name).exit_code == 0
        assert Path(read_config(Path(name)).parameters.data.source).parent == tmp_path
    for name in samples:
        assert run(name).exit_code == 0
    for bundled in (ROOT / "samples").rglob("*.*"):
        if bundled.suffix not in (".py", ".pyc"):
            copy = tmp_path / bundled.relative_to(ROOT / "samples")
            assert copy.read_bytes() == bundled.read_bytes()


def test_nothing_is_written_if_a_users_file_is_in_the_way(run, tmp_path):
    (tmp_path / "tools.jsonl").write_text("mine")
    assert "tools.jsonl exists" in str(run("tools.yaml").exception)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"tools.jsonl": "mine"}


def test_a_misspelt_name_gets_a_suggestion(run):
    assert "Did you mean 'helpdesk.csv'" in str(run("helpdesk").exception)
