"""What `--data` does to the rest of a config, and the texts that a config reads from files."""

import pytest
import yaml

from support import colour_rows, write_rows
from trunktune.errors import UserError
from trunktune.flow.config_file import read_config


def test_other_data_does_not_inherit_the_split_of_the_configs_own(tmp_path):
    own = write_rows(tmp_path / "data" / "old.csv", colour_rows(3)).parent
    other = write_rows(tmp_path / "new.csv", colour_rows(3))
    data = {"source": "data", "split": {"train": "old.csv"}}
    config = tmp_path / "config.yaml"
    config.write_text(yaml.safe_dump({"parameters": {"base_model": {"id": "a/b"}, "data": data}}))

    def split(source, *changes):
        return read_config(config, changes, str(source)).parameters.data.split

    assert split(own) and not split(other)
    assert split(other, "data.split.train=new.csv")


@pytest.fixture
def config_with_files(tmp_path):
    write_rows(tmp_path / "data.csv", colour_rows(3))
    endpoint = {"url": "http://localhost:1/v1", "model": "big"}
    parameters = {
        "base_model": {"id": "a/b"},
        "data": {"source": "data.csv"},
        "prompt": {"system": {"file": "task.md"}},
        "evaluation": {
            "rivals": {"big": {"endpoint": endpoint, "system": {"file": "task.md"}}},
            "judge": {"endpoint": endpoint, "criteria": {"file": "task.md"}},
        },
    }
    config = tmp_path / "config.yaml"
    config.write_text(yaml.safe_dump({"parameters": parameters}))
    return config


def test_system_texts_and_criteria_come_from_a_file(config_with_files, tmp_path, monkeypatch):
    (tmp_path / "task.md").write_bytes("\ufeffRoute it.\r\nKeep {this} and ${that}.\r\n".encode())
    file = read_config(config_with_files)
    evaluation = file.parameters.evaluation
    texts = file.parameters.prompt.system, evaluation.rivals["big"].system
    assert {*texts, evaluation.judge.criteria} == {"Route it.\nKeep {this} and ${that}."}
    assert set(file.included_files) == {tmp_path / "task.md"}

    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    (tmp_path / "elsewhere" / "task.md").write_text("Another.")
    for change in ("prompt.system.file=task.md", "prompt.system={file: task.md}"):
        assert read_config(config_with_files, [change]).parameters.prompt.system == "Another."


@pytest.mark.parametrize(
    ("content", "words"), [(None, "cannot read"), (b" \n", "is empty"), (b"\xe9", "not UTF-8")]
)
def test_a_bad_text_file_is_named(config_with_files, tmp_path, content, words):
    if content is None:
        assert read_config(config_with_files, required="none").parameters.prompt.system is None
    else:
        (tmp_path / "task.md").write_bytes(content)
    with pytest.raises(UserError, match=f"prompt.system: .*{words}"):
        read_config(config_with_files)
