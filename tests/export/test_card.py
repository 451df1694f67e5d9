"""The commands on a Hugging Face folder's card fit the model that it holds."""

import pytest

from bases import save_base, tuned_on
from family_exports import cell, run_card_example, tuned
from trainings import LINEAGE
from trunktune import Model
from trunktune.export.folder import export


def adapter_card(folder, lora, knows_template=True):
    base = save_base(folder / "base", knows_template=knows_template)
    model, run = tuned_on(base, max_steps=1, lora=lora)
    export(model, run.prompts, LINEAGE, folder / "out", adapter_only=True)
    return (folder / "out" / "README.md").read_text()


def test_the_vllm_command_has_a_rank_limit_that_vllm_takes(tmp_path):
    assert "--max-lora-rank 32 " in adapter_card(tmp_path, {"r": 24})


@pytest.mark.parametrize(
    ("lora", "knows_template", "cause"),
    [({"use_dora": True}, True, "DoRA"), ({}, False, "token embeddings")],
)
def test_an_adapter_that_vllm_refuses_has_no_vllm_command(tmp_path, lora, knows_template, cause):
    card = adapter_card(tmp_path, lora, knows_template)
    assert cause in card and "--adapter-only" in card and "vllm serve" not in card


@pytest.mark.parametrize(
    ("family", "adapter_only"), [("gpt_oss", False), ("qwen3_vl", False), ("mistral3", True)]
)
def test_the_example_prints_the_evaluated_answer(tmp_path, capsys, family, adapter_only):
    """gpt-oss opens its answer with markers, and the others have no class for text alone."""
    training = {"max_steps": 40, "learning_rate": 1e-2, "lora": {} if adapter_only else None}
    model = tuned(tmp_path, family, training=training, prompt={"max_length": 900})
    folder = model.export("out", adapter_only=adapter_only)
    capsys.readouterr()
    run_card_example(folder, model.rows[0])
    assert capsys.readouterr().out.strip() == model.rows[0].prediction == "van"
    assert Model(folder).answer([cell(model.rows[0])]) == ["van"]
