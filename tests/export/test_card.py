"""The commands on a Hugging Face folder's card fit the model that it holds."""

from dataclasses import replace

import pytest

from bases import save_base, tuned_on
from family_exports import cell, run_card_example, tuned
from materializers.models import TunedModelMaterializer
from parcels import Depot, parcel_rows
from trainings import LINEAGE
from trunktune import Model
from trunktune.data.provenance import FileRead
from trunktune.export.folder import export
from trunktune.models.exported import Export
from trunktune.models.stored import TunedModel


def adapter_card(folder, lora, knows_template=True):
    base = save_base(folder / "base", knows_template=knows_template)
    model, run = tuned_on(base, max_steps=1, lora=lora)
    export(model, run.prompts, LINEAGE, folder / "out", adapter_only=True)
    return (folder / "out" / "README.md").read_text()


def test_the_card_names_the_data_and_counts_a_record_once(tmp_path):
    model, run = tuned_on(save_base(tmp_path / "base"), max_steps=1, lora={})
    records = model.manifest.records
    history = model.manifest.history.model_copy(update={"examples": 3 * records})
    assert f"on {model.manifest.history.examples} of the {records} records" in preview_of(model)
    changes = {"history": history, "ancestors": [str(tmp_path / "earlier")]}
    model = TunedModel.seal(model.path, model.manifest.model_copy(update=changes))
    assert f"on {records} records" in preview_of(model)

    # Release 9120280 stored no count with the model, but the registry has that of its tokens.
    model = TunedModel.seal(model.path, model.manifest.model_copy(update={"records": None}))
    days = [
        FileRead(key="data.source", source="logs", name=f"{day:03}.jsonl", rows=10, sha256="ab")
        for day in range(300)
    ]
    mixed = FileRead(key="data.mix", source="a|b.csv", name="", rows=7, sha256="cd")
    lineage = replace(LINEAGE, records=records, data_files=[*days, mixed])
    export(model, run.prompts, lineage, tmp_path / "out", adapter_only=True)
    card, appendix = (tmp_path / "out" / "README.md").read_text().split("\n\n## All data files")
    assert f" steps on {records} records" in card
    assert "| `logs/ (300 files, 000.jsonl to 299.jsonl)` | 3,000 |" in card
    assert "| `data.mix` | `a\\|b.csv` | 7 | `cd` |\n\n" in card and "150.jsonl" not in card
    assert "| `logs/150.jsonl` | 10 | `ab` |" in appendix
    assert "Continues `earlier`" in card and str(tmp_path) not in card


def preview_of(model):
    return TunedModelMaterializer.preview(None, model)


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


def test_an_export_redacts_as_its_training_did_and_says_that_other_servers_cannot(
    base_model, tmp_path
):
    rows = [row | {"q": f"{row['q']} for jane@example.com"} for row in parcel_rows(range(40))]
    depot = Depot(base_model, tmp_path)
    data = depot.data(rows[:30], rows[30:], data={"redact": ["email"]}, training={"max_steps": 1})
    export(depot.train(data), data.prompts, LINEAGE, tmp_path / "out")
    assert Export(tmp_path / "out").manifest.check == "passed"
    (question,) = Model(tmp_path / "out").questions_of(["for john@example.org"])
    assert question.text == "for [EMAIL]"
    card = (tmp_path / "out" / "README.md").read_text()
    assert "`[EMAIL]` in the place of e-mail addresses" in card and "Ollama cannot redact" in card
