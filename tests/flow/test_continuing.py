"""`training.start_from`: any objective continues a stored model."""

import pytest
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from support import Project, colour_parameters, colour_rows, config_for, write_rows
from tiny import row_loss
from trainings import LINEAGE, pairs, trained
from trunktune import Config, UserError, prepare
from trunktune.export.folder import export
from trunktune.models.loading import load_tuned

PLAIN = {"template": "plain"}


def first_model(base_model, folder, **training):
    source = write_rows(folder / "data.csv", colour_rows(40))
    training = {"max_steps": 5, "learning_rate": 3e-3} | training
    return trained(Config(**colour_parameters(base_model, source, prompt=PLAIN, training=training)))


def continuing(base_model, folder, start, prompt=None, **training):
    source = write_rows(folder / "more.csv", [{"prompt": "item 900 is red", "completion": "red"}])
    training = {"start_from": str(start), "max_steps": 2, "learning_rate": 1e-3} | training
    data = {"validation_fraction": 0, "test_fraction": 0}
    changes = {"base_model": {"precision": "float32"}, "data": data, "prompt": prompt or {}}
    return config_for(base_model, source, training=training, **changes)


def loss_of(model, examples):
    spec = model.spec("float32")
    return row_loss(load_tuned(spec.base, spec.weights), examples).item()


@pytest.mark.parametrize("then", [{}, None], ids=["then_lora", "then_full"])
@pytest.mark.parametrize("first", [{"r": 4}, None], ids=["lora", "full"])
def test_training_continues_from_the_stored_weights_and_template(base_model, tmp_path, first, then):
    start, _ = first_model(base_model, tmp_path, lora=first)
    model, data = trained(continuing(base_model, tmp_path, start.path, lora=then))
    (examples,) = data.tokens.split("train")
    text = data.encoder.vocabulary.decode(examples[0].ids)
    assert text == "<s>Name the colour.\n\nitem 900 is redred</s>"
    assert model.manifest.history.losses[0] == pytest.approx(loss_of(start, examples), rel=1e-4)
    assert loss_of(model, examples) < model.manifest.history.losses[1]
    assert model.seen_prompts() > start.seen_prompts()


def test_an_exported_adapter_passes_on_its_template(base_model, tmp_path):
    start, data = first_model(base_model, tmp_path)
    export(start, data.prompts, LINEAGE, tmp_path / "out", adapter_only=True)
    from_stored, _ = trained(continuing(base_model, tmp_path, start.path))
    from_export, _ = trained(continuing(base_model, tmp_path, tmp_path / "out"))
    assert from_export.manifest.history.losses == from_stored.manifest.history.losses


def test_any_peft_adapter_can_be_continued(base_model, tmp_path):
    plain = AutoModelForCausalLM.from_pretrained(base_model)
    adapted = get_peft_model(plain, LoraConfig(r=2, init_lora_weights=False))
    adapted.save_pretrained(tmp_path / "theirs")
    model, data = trained(continuing(base_model, tmp_path, tmp_path / "theirs"))
    expected = row_loss(adapted, data.tokens.split("train")[0]).item()
    assert model.manifest.history.losses[0] == pytest.approx(expected, rel=1e-4)


def test_settings_that_the_start_would_overrule_are_refused(base_model, tmp_path):
    start = first_model(base_model, tmp_path)[0].path
    prepare(continuing(base_model, tmp_path, start, PLAIN | {"system": "Name the colour."}))
    for config, key in [
        (continuing(base_model, tmp_path, start, {"system": "Another."}), "prompt.system"),
        (continuing(base_model, tmp_path, start, lora={"r": 2}), "training.lora.r"),
        (continuing("other/model", tmp_path, start), "base_model.id"),
    ]:
        with pytest.raises(UserError, match=key):
            prepare(config)


def test_supervised_training_then_dpo_shows_its_lineage(base_model, tmp_path):
    write_rows(tmp_path / "data.csv", colour_rows())
    write_rows(tmp_path / "pairs.csv", pairs(150, start=500))
    first = colour_parameters(base_model, "data.csv", promotion={})
    project = Project(tmp_path, first)
    project.run()
    training = {"objective": "dpo", "start_from": "colours@staging", "max_steps": 15}
    second = {"base_model": first["base_model"], "training": training | {"learning_rate": 5e-3}}
    second["data"] = {"source": "pairs.csv", "test_fraction": 0.3}
    project.write(second, model={"name": "aligned"})
    summary = project.summary()
    assert summary["training"]["losses"][0] == pytest.approx(0.6931, abs=1e-3)
    assert summary["verdict"]["better"] and "better than the starting model" in summary["printed"]
    assert "Name the colour." in summary["printed"]
    lineage = project.python(f"""
        from zenml.client import Client
        run = Client().get_pipeline_run("{summary["run_id"]}")
        (start,) = run.steps["finetune"].inputs["start"]
        print(start.id == Client().get_model_version("colours", 1).get_artifact("adapter").id)
        print(run.model_version.get_artifact("adapter").load().manifest.ancestors)
        # Nothing but the other model now speaks for keeping the first.
        from zenml import log_metadata
        first = Client().get_model_version("colours", 1)
        first.set_stage("archived")
        log_metadata(metadata=dict(rolled_back=True), model_version_id=first.id)
    """)
    assert lineage.splitlines() == ["True", "['colours@1']"]
    project.write(first)
    printed = project.run("prune", "--keep", 0).stdout
    assert "started from it" in printed and "nothing to prune" in printed
