"""An output appears whole or not at all, and never in the place of a file that is read."""

import errno
import os
import stat
from pathlib import Path

import pytest
import yaml

from cli.options import check_summary
from support import colour_parameters, colour_rows, write_rows
from trunktune import UserError
from trunktune.flow.config_file import read_config
from trunktune.flow.input_files import input_files
from trunktune.runtime.outputs import check_output, write_output, write_text_output


def test_a_failure_leaves_the_earlier_file_and_nothing_else(tmp_path):
    output = tmp_path / "out.csv"
    output.write_text("earlier")
    with pytest.raises(OSError), write_output(output, []) as file:
        file.write(b"half")
        file.flush()
        assert output.read_text() == "earlier"
        raise OSError(errno.ENOSPC, "No space left on device")
    assert output.read_text() == "earlier"
    assert list(tmp_path.iterdir()) == [output]


def test_a_replaced_file_keeps_its_permissions_and_its_links(tmp_path):
    target = tmp_path / "private.json"
    target.write_text("earlier")
    target.chmod(0o600)
    link = tmp_path / "latest.json"
    link.symlink_to(target)
    write_text_output(link, "later", [])
    assert link.is_symlink() and target.read_text() == "later"
    assert stat.S_IMODE(target.stat().st_mode) == 0o600


def test_a_second_writer_is_refused_and_disturbs_nothing(tmp_path):
    output = tmp_path / "new" / "out.csv"
    with write_output(output, []) as file:
        file.write(b"first")
        with pytest.raises(UserError, match="Another command"):
            write_text_output(output, "second", [])
    assert output.read_text() == "first"
    with pytest.raises(UserError, match="--overwrite"):
        write_text_output(output, "second", [], overwrite=False)


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    write_text_output(pipe, "through", [])
    assert os.read(reader, 100) == b"through" and pipe.is_fifo()
    os.close(reader)


def test_a_log_that_a_stream_is_redirected_to_is_added_to(tmp_path):
    """This is `--summary /dev/stdout >> log`."""
    log = tmp_path / "log"
    log.write_text("earlier ")
    with log.open("a") as stream:
        write_text_output(Path(f"/dev/fd/{stream.fileno()}"), "summary", [])
        stream.write(" later")
    assert log.read_text() == "earlier summary later"


@pytest.fixture
def config_file(tmp_path):
    """Return a config that reads a file of every kind, each in the test's folder."""
    write_rows(tmp_path / "data" / "2024" / "rows.csv", colour_rows(3))
    write_rows(tmp_path / "outside.csv", colour_rows(3))
    write_rows(tmp_path / "cases.csv", colour_rows(3))
    (tmp_path / "data" / "linked.csv").symlink_to(tmp_path / "outside.csv")
    (tmp_path / "alias").symlink_to(tmp_path / "data")
    (tmp_path / "copy.csv").hardlink_to(tmp_path / "cases.csv")
    (tmp_path / "base").mkdir()
    for name in ("base/config.json", "schema.json", "chat.jinja", "helper.py", "data/page.html"):
        (tmp_path / name).write_text("{}")
    (tmp_path / "metric.py").write_text("import helper\ndef score(prediction): return 1\n")
    parameters = colour_parameters(
        "base",
        "data",
        prompt={"template": "chat.jinja"},
        answers={"type": "json", "schema": "schema.json"},
        evaluation={
            "metrics": ["metric.py:score"],
            "suites": {"cases": {"source": "cases.csv", "floor": 1}},
        },
    )
    (tmp_path / "config.yaml").write_text(yaml.safe_dump({"parameters": parameters}))
    return read_config(tmp_path / "config.yaml")


@pytest.mark.parametrize(
    "name",
    [
        *("config.yaml", "schema.json", "chat.jinja", "metric.py", "helper.py", "base/config.json"),
        *("data/2024/rows.csv", "alias/2024/rows.csv", "outside.csv", "cases.csv", "copy.csv"),
    ],
)
def test_a_file_that_the_config_reads_is_refused(tmp_path, config_file, name):
    with pytest.raises(UserError, match="reads"):
        check_output(tmp_path / name, input_files(config_file))


@pytest.mark.parametrize("name", ["data/new.csv", "data/page.html"])
def test_other_files_in_the_data_folder_can_be_written(tmp_path, config_file, name):
    write_text_output(tmp_path / name, "written", input_files(config_file))
    assert (tmp_path / name).read_text() == "written"


def test_a_summary_replaces_no_data_file_even_if_the_config_does_not_name_it(tmp_path, config_file):
    """With `--data`, the config's own data is such a file."""
    (tmp_path / "records.json").write_text('{"run_id": "1", "loss": 2}')
    for data in (tmp_path / "records.json", write_rows(tmp_path / "other.csv", colour_rows(3))):
        with pytest.raises(UserError, match=data.name):
            check_summary(data, config_file)
    for earlier in ("", '{"run_id": "1", "model_version": "1"}'):
        (tmp_path / "summary.json").write_text(earlier)
        check_summary(tmp_path / "summary.json", config_file)
