"""Under plain transformers, an export behaves as the evaluated model did."""

import re
import runpy
import shutil
from dataclasses import replace

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from parcels import tuned_predictions
from support import chat, colour_parameters, colour_rows, write_rows
from trainings import LINEAGE, trained
from trunktune import Config
from trunktune.contenders.model import Model
from trunktune.errors import UserError
from trunktune.export.destination import check_destination
from trunktune.export.folder import export
from trunktune.export.transformers_check import compare_with_evaluated

CUSTOM_TEMPLATE = (
    "{% for m in messages %}[{{ m.role }}] {{ m.content }}<|im_start|>{% endfor %}"
    "{% if add_generation_prompt %}[assistant] {% endif %}"
)


def train_on_colours(base, folder, **changes):
    """Return a model that has learnt the colour table, its prompts and its evaluated answers."""
    source = write_rows(folder / "data.csv", colour_rows())
    model, data = trained(Config(**colour_parameters(base, source, **changes)))
    predictions = tuned_predictions(model, data)
    assert predictions.manifest.scores["exact_match"] > 0.9
    return model, data.prompts, predictions.rows()


@pytest.fixture(scope="module")
def custom(base_model, tmp_path_factory):
    """Train with a template whose turns end with another token than the base model's."""
    template = tmp_path_factory.mktemp("custom") / "custom.jinja"
    template.write_text(CUSTOM_TEMPLATE)
    return train_on_colours(base_model, template.parent, prompt={"template": str(template)})


@pytest.fixture(scope="module")
def exported(custom, tmp_path_factory):
    """Return the merged export and its check. A test that changes the folder takes a copy."""
    model, prompts, _ = custom
    folder = tmp_path_factory.mktemp("exported") / "out"
    return folder, export(model, prompts, LINEAGE, folder)


@pytest.fixture
def run_card_example(tmp_path, monkeypatch):
    def run(folder):
        example = re.search("```python(.*?)```", (folder / "README.md").read_text(), re.DOTALL)[1]
        script = tmp_path / "example.py"
        script.write_text(example.replace("<question>", "item 5 is blue"))
        monkeypatch.chdir(folder)
        return runpy.run_path(script)

    return run


def test_the_export_renders_the_training_prompt_and_stops_on_the_trained_token(custom, exported):
    *_, rows = custom
    folder, check = exported
    assert check.agrees and check.prompts == 4 and check.drift < 1e-3
    tokenizer = AutoTokenizer.from_pretrained(folder)
    network = AutoModelForCausalLM.from_pretrained(folder)
    for row in rows[:10]:
        inputs = tokenizer.apply_chat_template(
            chat(row.prompt), add_generation_prompt=True, return_tensors="pt"
        )
        (prompt,) = inputs["input_ids"]
        assert tokenizer.decode(prompt) == (
            f"[system] Name the colour.<|im_start|>[user] {row.prompt}<|im_start|>[assistant]"
        )
        answer = network.generate(**inputs, max_new_tokens=10)[0, len(prompt) :]
        assert tokenizer.decode(answer).strip() == row.prediction + "<|im_start|>"
    assert list(folder.parent.iterdir()) == [folder]


@pytest.mark.parametrize("adapter_only", [False, True])
def test_the_cards_example_runs(custom, exported, run_card_example, tmp_path, capsys, adapter_only):
    model, prompts, _ = custom
    folder, check = exported
    if adapter_only:
        folder = tmp_path / "adapter"
        check = export(model, prompts, LINEAGE, folder, adapter_only=True)
    assert check.agrees
    assert (folder / "adapter_model.safetensors").exists() == adapter_only
    assert (folder / "model.safetensors").exists() != adapter_only
    card = (folder / "README.md").read_text()
    assert "| loss | 5.000 | – | 1.000 |" in card and "run-id" in card and "item " not in card
    capsys.readouterr()
    run_card_example(folder)
    assert capsys.readouterr().out.strip() == "blue"
    assert Model(folder).answer(["item 5 is blue"]) == ["blue"]


def test_nothing_is_overwritten_unasked_or_left_half_written(
    custom, exported, tmp_path, monkeypatch
):
    model, prompts, _ = custom
    shutil.copytree(exported[0], tmp_path / "out")
    with pytest.raises(UserError, match="--overwrite"):
        check_destination(str(tmp_path / "out"), overwrite=False)
    with pytest.raises(UserError, match="no earlier export"):
        export(model, prompts, LINEAGE, tmp_path)
    check_destination(str(tmp_path / "out"), overwrite=True)

    before = sorted(tmp_path.rglob("*"))
    monkeypatch.setattr("trunktune.export.folder.compare_with_evaluated", lambda *_: 1 / 0)
    for name in ("out", "other"):
        with pytest.raises(ZeroDivisionError):
            export(model, prompts, LINEAGE, tmp_path / name)
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(("scale", "ties"), [(1, 4), (2, 0)])
def test_the_check_tells_a_tie_from_another_answer(custom, exported, tmp_path, scale, ties):
    """The first token of the vocabulary gets the logit of the stop token, or twice that."""
    model, prompts, _ = custom
    folder = shutil.copytree(exported[0], tmp_path / "out")
    changed = AutoModelForCausalLM.from_pretrained(folder)
    stop = AutoTokenizer.from_pretrained(folder).convert_tokens_to_ids("<|im_start|>")
    changed.lm_head.weight.data[0] = scale * changed.lm_head.weight.data[stop]
    changed.save_pretrained(folder)
    check = compare_with_evaluated(folder, Model(model.path, precision="float32"), prompts)
    assert (check.same_answers, check.ties) == (0, ties)
    # The changed token takes half of the stop token's probability, which is more than rounding.
    assert not check.agrees
    assert replace(check, drift=0).agrees == bool(ties)
    assert ("near tie" in check.sentence()) == bool(ties)


@pytest.mark.parametrize(("quantization", "max_drift"), [("4bit", 1e-3), ("8bit", 0.2)])
def test_qlora_is_trained_evaluated_and_exported(
    base_model, run_card_example, tmp_path, quantization, max_drift
):
    """8-bit layers also round their inputs, which no set of merged weights can copy."""
    changes = {"base_model": {"quantization": quantization}}
    model, prompts, _ = train_on_colours(base_model, tmp_path, **changes)
    check = export(model, prompts, LINEAGE, tmp_path / "out")
    assert check.agrees and check.drift < max_drift
    assert "quantization_config" not in (tmp_path / "out" / "config.json").read_text()
    assert f"{check.drift:.1e}" in (tmp_path / "out" / "README.md").read_text()

    export(model, prompts, LINEAGE, tmp_path / "adapter", adapter_only=True)
    variables = run_card_example(tmp_path / "adapter")
    assert getattr(variables["model"], f"is_loaded_in_{quantization}")
    assert Model(tmp_path / "adapter").spec.base.quantization == quantization
    assert Model(tmp_path / "out").answer(["item 5 is blue"]) == ["blue"]
    assert "blue" in variables["tokenizer"].decode(variables["output"][0, -6:])
