"""Each current family goes from a table to a promoted version, and on to llama-server."""

import pytest

from family_exports import PARAMETERS, ask, card_request, save_chat_model
from llama_cpp import llama_server, needs_llama_cpp
from one_process import commands_in
from parcels import parcel_rows
from support import Project, merged, write_rows


@pytest.fixture(scope="module")
def commands(tmp_path_factory):
    folder = tmp_path_factory.mktemp("families")
    write_rows(folder / "data" / "train.csv", parcel_rows(range(10, 70)))
    write_rows(folder / "data" / "test.csv", parcel_rows(range(70, 100)))
    with commands_in(Project(folder, {})) as commands:
        yield commands


def promoted_answers(commands, base, **changes):
    """Run the pipeline, and return the evaluated answers of the version that is now in staging."""
    name = base.parent.name
    parameters = {
        "base_model": {"id": str(base), "precision": "float32"},
        "data": {"source": "data"},
        "prompt": {"output": "{a}"},
        "training": {"validation_records": 0},
        "promotion": {"stage": "staging"},
    }
    commands.project.write(merged(merged(PARAMETERS, parameters), changes), model={"name": name})
    commands.run()
    rows = commands.python(f"""
        version = client.get_model_version("{name}", "staging")
        result = version.get_artifact("tuned_predictions").load().rows()
    """)
    assert [row.prediction for row in rows] == ["van", "bike"] * 15
    return rows


@needs_llama_cpp
@pytest.mark.parametrize("family", ["Qwen3.5", "Gemma 3", "Gemma 4", "LFM2"])
def test_llama_server_gives_the_promoted_versions_labels_alone(commands, family, tmp_path):
    base = save_chat_model(tmp_path / "base", family)
    # With the usual prompt, this random Qwen3.5 tells the two labels apart by luck, and ties.
    prompt = {"input": "Q: {q}, so which way?"} if family == "Qwen3.5" else {}
    rows = promoted_answers(commands, base, answers={"type": "label"}, prompt=prompt)
    folder = tmp_path / "out"
    printed = commands.run("export", "--format", "gguf", "--output", folder)
    assert "prompt tokens on 16, and its answer on 16" in printed
    with llama_server(folder / "model.gguf") as url:
        for row in rows[:2]:
            request = card_request(folder, row)
            assert ask(url, **request) == (row.prediction, row.prompt_tokens)
            del request["grammar"]
            assert ask(url, **request) == (row.prediction, row.prompt_tokens)
        if family == "Qwen3.5":  # Its prompt opens reasoning, which the grammar must close.
            printed = " ".join(commands.run("evaluate", "--served", url).split())
            assert "answer on 30 of 30 items" in printed and "other prompt tokens" not in printed


def test_gpt_oss_is_promoted_on_answers_without_their_channel_markers(commands, tmp_path):
    promoted_answers(
        commands,
        save_chat_model(tmp_path / "base", "gpt_oss"),
        prompt={"max_length": 900},
        training={"max_steps": 40, "learning_rate": 1e-2},
        evaluation={"metrics": ["exact_match"], "max_new_tokens": 32},
    )
    assert "gpt_oss" in commands.run("export", "--format", "gguf", "--output", "out", status=2)
