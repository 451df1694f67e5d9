"""The files that a run read are named, counted and hashed, and the names may be published."""

import gzip
import hashlib
import shutil
import subprocess

import datasets
import pytest

from support import colour_parameters, colour_rows, write_rows
from trunktune import Config, prepare
from trunktune.config import DataConfig, PatternConfig
from trunktune.data.provenance import public_name, summarize_files
from trunktune.data.record_loading import load_records
from trunktune.runtime.local_files import hash_files

PATTERNS = PatternConfig(input="{question}", output="{answer}")


def files_of(source, **settings):
    return load_records(DataConfig(source=str(source), **settings), PATTERNS).manifest.files


def sha256_of(file):
    return hashlib.sha256(file.read_bytes()).hexdigest()


def test_each_file_has_its_key_its_rows_and_the_hash_of_its_bytes(tmp_path):
    train = write_rows(tmp_path / "colours" / "train.csv", colour_rows(30))
    test = write_rows(tmp_path / "colours" / "test.csv", colour_rows(7, start=30))
    plain = write_rows(tmp_path / "more.jsonl", colour_rows(12, start=50))
    packed = tmp_path / "more.jsonl.gz"
    packed.write_bytes(gzip.compress(plain.read_bytes()))
    files = files_of(train.parent, mix=[{"source": str(packed), "sample_rate": 0.5}])
    assert {(file.key, file.full_name, file.rows, file.sha256) for file in files} == {
        ("data.source", "colours/train.csv", 30, sha256_of(train)),
        ("data.source", "colours/test.csv", 7, sha256_of(test)),
        ("data.mix", "more.jsonl.gz", 12, sha256_of(packed)),
    }


@pytest.mark.skipif(not shutil.which("sha256sum"), reason="sha256sum is not on the PATH.")
def test_a_folder_of_daily_files_is_one_line_with_a_hash_that_a_shell_can_check(tmp_path):
    for day in range(1, 29):
        write_rows(tmp_path / "logs" / f"2026-02-{day:02}.jsonl", colour_rows(3, start=3 * day))
    (line,) = summarize_files(files_of(tmp_path / "logs"))
    printed = subprocess.check_output("sha256sum * | sha256sum", shell=True, cwd=tmp_path / "logs")
    assert str(line) == (
        "logs/ (28 files, 2026-02-01.jsonl to 2026-02-28.jsonl): 84 rows, "
        f"sha256 {printed[:12].decode()}"
    )


def test_corrections_are_named_too_and_many_are_one_line(tmp_path):
    source = write_rows(tmp_path / "data.csv", colour_rows(30))
    for week in range(6):
        write_rows(tmp_path / "fixes" / f"week-{week}.csv", colour_rows(2, start=2 * week))
    lines = summarize_files(files_of(source, corrections=str(tmp_path / "fixes")))
    assert {(line.key, line.name, line.rows) for line in lines} == {
        ("data.source", "data.csv", 30),
        ("data.corrections", "6 files, week-0.csv to week-5.csv", 12),
    }


def test_a_data_sets_split_is_hashed_by_its_rows(tmp_path):
    for name, start in (("first", 0), ("same", 0), ("other", 1)):
        datasets.Dataset.from_list(colour_rows(20, start)).save_to_disk(tmp_path / name)
    (first,), (same,), (other,) = (files_of(tmp_path / name) for name in ("first", "same", "other"))
    assert (first.full_name, first.rows) == ("first/train", 20)
    assert first.sha256 == same.sha256 != other.sha256


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("/home/ann/tickets.csv", "tickets.csv"),
        ("C:\\Users\\ann\\tickets.csv", "tickets.csv"),
        ("file:///home/ann/logs/", "logs"),
        ("s3://bucket/logs/", "s3://bucket/logs"),
        ("https://ann:p@ss@example.com/a.csv?Signature=secret", "https://example.com/a.csv"),
        ("hf://datasets/ann/tickets@v2/a.csv", "hf://datasets/ann/tickets@v2/a.csv"),
        ("ann/tickets", "ann/tickets"),
    ],
)
def test_a_name_has_no_secret_and_no_local_folder(source, name):
    assert public_name(source) == name


def test_a_renamed_file_gives_the_same_tokens_so_the_training_stays_cached(base_model, tmp_path):
    def tokens_hash(name):
        source = write_rows(tmp_path / name, colour_rows(60))
        config = Config(**colour_parameters(base_model, source, answers={"type": "label"}))
        return hash_files(prepare(config).tokens.path)

    assert tokens_hash("monday.csv") == tokens_hash("tuesday.csv")
