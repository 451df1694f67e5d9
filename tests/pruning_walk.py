"""A walk through `prune` and `versions`, for a test whose store has versions to prune."""

import hashlib
import json
import re

from support import ran

INTERRUPTED_PRUNE = """
    from contextlib import suppress
    from unittest import mock
    from zenml_glue import pruning
    from zenml_glue.prune_plan import plan_pruning
    def plan():
        return plan_pruning("colours", "staging", 0)
    with mock.patch.object(pruning, "_remove_paths", side_effect=KeyboardInterrupt):
        with suppress(KeyboardInterrupt):
            pruning.prune(plan(), plan)
"""
REFUSING_TERMINAL = """
    import io, sys
    class Terminal(io.StringIO):
        def isatty(self):
            return True
    sys.stdin = Terminal("n\\n")
"""
SHARE_WITH_ANOTHER_MODEL = """
    from zenml import Model, link_artifact_to_model
    adapter = client.get_model_version("colours", "latest").get_artifact("adapter")
    link_artifact_to_model(adapter, Model(name="other", version="shared"))
"""


def walk_through_pruning(commands, number, training):
    """Version `number` is needed by nothing, and the `--set` change `training` made it."""
    folder = commands.project.folder

    def stored_files():
        files = folder.glob("zenml/local_stores/*/*/**/*")
        return {file: file.stat().st_size for file in files if file.is_file()}

    def train(*changes):
        commands.run("--set", training, *changes, "--summary", "summary.json")
        return json.loads((folder / "summary.json").read_text())

    before = stored_files()
    listed = commands.run("prune", "--keep", 0, "--dry-run")
    assert re.search(rf"version {number}\b.* weights +[\d.]+ kB", listed)
    commands.python(REFUSING_TERMINAL)
    assert "for good?" in commands.run("prune", "--keep", 0, status=1)
    commands.python("import io, sys; sys.stdin = io.StringIO()")
    assert stored_files() == before

    commands.python(INTERRUPTED_PRUNE)
    assert "was pruned" in commands.run("promote", "--version", number, status=2)
    printed = commands.run("prune")
    after = stored_files()
    assert f"Freed {(sum(before.values()) - sum(after.values())) / 1000:.1f} kB" in printed
    assert "adapter_model.safetensors" in {file.name for file in before.keys() - after.keys()}
    announced = set(re.findall(r"version (\d+)", listed.partition("Delete")[2]))

    for command in (
        ("export", "--version", number, "--output", "unwritten"),
        ("generate", "--version", number, "--input", "ask.csv", "--output", "unwritten.csv"),
        ("serve", "--version", number, "--port", 0),
        ("evaluate", "--version", number),
        ("evaluate", "--against", number),
        ("--set", f"training.start_from=colours@{number}"),
    ):
        assert f"Version {number} of colours was pruned" in commands.run(*command, status=2)
    assert not list(folder.glob("unwritten*"))
    assert f"colours-{number}" in commands.run("report", "--version", number)
    again = ran(train())
    assert "finetune" in again and "load_data" not in again

    content = (folder / "data.csv").read_bytes()
    (folder / "week-2.csv").write_bytes(content)
    assert "finetune" not in ran(train("--set", "data.source=week-2.csv"))
    listed = commands.run("versions")
    renamed, original, *_ = listed.split("\n\n")
    digest = hashlib.sha256(content).hexdigest()
    assert f"Read week-2.csv: 160 rows, sha256 {digest[:12]}" in renamed
    assert "data.csv" not in renamed and "Read data.csv" in original
    assert set(re.findall(r"^(\d+) .*pruned", listed, re.MULTILINE)) == announced
    assert f"`data.csv` | 160 | `{digest}`" in (folder / "served" / "README.md").read_text()

    commands.python(SHARE_WITH_ANOTHER_MODEL)
    printed = commands.run("prune", "--keep", 0)
    assert "another model shares it" in printed and "nothing to prune" in printed
