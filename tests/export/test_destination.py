"""An export replaces the files of the earlier export, and never one of the user's."""

import json
from unittest.mock import patch

import fsspec
import pytest
from fsspec.implementations.local import LocalFileSystem

from bases import save_base, tuned_on
from trainings import LINEAGE
from trunktune import UserError
from trunktune.export.agreement import ServedAgreement
from trunktune.export.destination import check_destination
from trunktune.export.folder import export
from trunktune.models.exported import Export

pytestmark = pytest.mark.slow

USERS_FILES = {".git/HEAD": b"ref", "Dockerfile": b"FROM", "old/config.json": b"{}"}
SHARDS = ["model-00001-of-00002.safetensors", "model.safetensors.index.json"]


class Folder:
    """A local folder or one in a bucket."""

    def __init__(self, url):
        self.url = url
        self.filesystem, self.root = fsspec.url_to_fs(url, auto_mkdir=True)

    def write(self, files):
        for name, content in files.items():
            self.filesystem.pipe(f"{self.root}/{name}", content)

    def read(self):
        paths = self.filesystem.find(self.root)
        return {path.removeprefix(f"{self.root}/"): self.filesystem.cat(path) for path in paths}

    def write_export(self, names, **fields):
        """Write an export with the manifest of release 9120280, and these fields added."""
        manifest = {"kind": "Export", "format_version": 1, "model": "m", "version": "1"}
        manifest |= {"agrees": True, "complete": True} | fields
        self.write(dict.fromkeys(names, b"old") | {"trunktune.json": json.dumps(manifest).encode()})

    def unlisted(self):
        files = self.read()
        listed = json.loads(files["trunktune.json"])["files"]
        assert set(listed) <= files.keys()
        return {name: content for name, content in files.items() if name not in listed}


@pytest.fixture(params=["", "memory://"], ids=["local", "bucket"])
def folder(request, tmp_path):
    return Folder(f"{request.param}{tmp_path}/out")


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    model, data = tuned_on(save_base(tmp_path_factory.mktemp("tuned") / "base"), max_steps=1)
    return model, data.prompts


@pytest.fixture(scope="module", autouse=True)
def one_check_for_all(tuned, tmp_path_factory):
    """Check the model's answers only once, as these tests are about files."""
    check = export(*tuned, LINEAGE, tmp_path_factory.mktemp("checked") / "out")
    with patch("trunktune.export.folder.compare_with_evaluated", return_value=check):
        yield


def test_the_users_files_stay_and_no_file_of_the_earlier_export_does(tuned, folder):
    export(*tuned, LINEAGE, folder.url, adapter_only=True)
    users_files = USERS_FILES | {"Modelfile": b"mine", "schema.json": b"mine"}
    folder.write(users_files)
    export(*tuned, LINEAGE, folder.url)
    assert folder.unlisted() == users_files
    assert "model.safetensors" in folder.read() and "adapter_config.json" not in folder.read()


@pytest.mark.parametrize(
    ("names", "fields", "users_names"),
    [
        ([*SHARDS, "config.json", "labels.json"], {}, ["Modelfile", "model.gguf"]),
        (["model.gguf", "Modelfile", "request.json"], {"gguf": "f16"}, ["tokenizer.model"]),
    ],
)
def test_an_older_export_is_known_by_the_names_that_it_had(
    tuned, folder, names, fields, users_names
):
    users_files = USERS_FILES | dict.fromkeys(users_names, b"mine")
    folder.write_export([*names, "README.md"], **fields)
    folder.write(users_files)
    export(*tuned, LINEAGE, folder.url)
    assert folder.unlisted() == users_files and b"old" not in folder.read().values()


@pytest.mark.parametrize(
    "name", ["config.json", "seen.txt/notes", "adapter_config.json", SHARDS[0]]
)
def test_a_users_file_that_is_in_the_way_is_refused_before_any_work(
    tuned, folder, name, monkeypatch
):
    """transformers would load a stray adapter or shard in place of the exported weights."""
    folder.write_export(["model.gguf"], gguf="f16", files=["model.gguf", "trunktune.json"])
    folder.write({name: b"mine"})
    before = folder.read()
    monkeypatch.setattr("trunktune.export.folder.write_folder", lambda *_: 1 / 0)
    with pytest.raises(UserError, match=name.partition("/")[0]):
        export(*tuned, LINEAGE, folder.url)
    assert folder.read() == before


def test_a_users_file_that_appears_during_the_export_stays(tuned, folder, monkeypatch):
    folder.write_export([], files=["trunktune.json"])
    add_file = lambda *_: folder.write({"config.json": b"mine"})  # noqa: E731
    monkeypatch.setattr("trunktune.export.folder.copy_base_files", add_file)
    with pytest.raises(UserError, match=r"config\.json"):
        export(*tuned, LINEAGE, folder.url)
    assert folder.unlisted() == {"config.json": b"mine"}


def test_a_manifest_cannot_list_a_file_outside_its_folder(tuned, tmp_path):
    (tmp_path / "notes").touch()
    folder = Folder(str(tmp_path / "out"))
    folder.write_export([], files=["../notes", str(tmp_path / "notes"), ".git", "trunktune.json"])
    folder.write(USERS_FILES)
    export(*tuned, LINEAGE, folder.url)
    assert (tmp_path / "notes").exists() and folder.unlisted() == USERS_FILES


def test_an_interruption_does_not_leave_half_of_each_export(tuned, tmp_path, monkeypatch):
    folder = Folder(str(tmp_path / "out"))
    folder.write_export(["config.json", "model.safetensors", "README.md", "tokenizer.json"])
    move = LocalFileSystem.mv

    def interrupt_once(self, source, target):
        move(self, source, target)
        if target.endswith("/config.json"):
            raise KeyboardInterrupt

    monkeypatch.setattr(LocalFileSystem, "mv", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        export(*tuned, LINEAGE, folder.url)
    assert Export(tmp_path / "out").manifest.complete and b"old" not in folder.read().values()


@pytest.mark.parametrize("options", [{}, {"adapter_only": True}, {"gguf": "f16"}], ids=str)
def test_every_export_carries_the_hashes_of_the_trained_prompts(
    tuned, tmp_path, monkeypatch, options
):
    skipped = ServedAgreement(skipped="no server is needed")
    monkeypatch.setattr("trunktune.export.folder.compare_served", lambda *_: skipped)
    model, _ = tuned
    export(*tuned, LINEAGE, tmp_path, **options)
    assert (tmp_path / "seen.txt").read_bytes() == (model.path / "seen.txt").read_bytes() != b""
    assert Export(tmp_path).manifest.prompt_rules == model.prompt_rules != []


def test_a_first_export_goes_into_a_repository_but_not_among_other_files(tuned, folder):
    repository = {".git/HEAD": b"ref", ".gitattributes": b"* lfs", "Dockerfile": b"FROM"}
    folder.write(repository)
    check_destination(folder.url, overwrite=False)
    export(*tuned, LINEAGE, folder.url)
    assert folder.unlisted() == repository

    other = Folder(f"{folder.url}-other")
    other.write(repository | {"notes.txt": b"mine"})
    with pytest.raises(UserError, match="no earlier export"):
        export(*tuned, LINEAGE, other.url)
