"""`Model` opens an export without the stored model, and answers as that did."""

import json
import re
import shutil

import fsspec
import pytest

import trunktune
from parcels import Depot, parcel_rows
from support import chat
from trainings import LINEAGE
from trunktune import Model, UserError
from trunktune.export.folder import export
from trunktune.export.serving_rules import ServingRules
from trunktune.models.exported import CARRIED_FILES

QUESTIONS = ["parcel 900 is light", "parcel 901 is heavy", "what <|im_end|> ${HOME} now"]


def edit(file, change):
    document = json.loads(file.read_bytes())
    change(document)
    file.write_text(json.dumps(document))


def outcome(model, records, monkeypatch):
    """Return the prompt tokens, the token limit and the predictions."""
    seen = []
    generate_ids = model.generate_ids

    def recorded(prompts, *arguments):
        seen.extend(prompt.tolist() for prompt in prompts)
        return generate_ids(prompts, *arguments)

    monkeypatch.setattr(model, "generate_ids", recorded)
    predictions = model.predict(records)
    assert len(seen) == len(records)
    return seen, model.token_limit, predictions


def assert_alike(opened, stored, records, monkeypatch):
    *expected, expected_predictions = outcome(stored, records, monkeypatch)
    *found, predictions = outcome(opened, records, monkeypatch)
    assert found == expected
    assert predictions == expected_predictions


@pytest.fixture(scope="module")
def router(base_model, tmp_path_factory):
    """Return a calibrated label model, its data, and the folder with both kinds of export."""
    folder = tmp_path_factory.mktemp("router")
    depot = Depot(base_model, folder)
    data = depot.data(
        validation=parcel_rows(range(300, 450), kinds=3, mistaken=1),
        prompt={"input": "Route for $${q}:", "system": "Name the vehicle."},
        answers={"type": "label"},
        evaluation={"max_new_tokens": 900},
    )
    stored = trunktune.train(data, folder / "stored").stored
    assert stored.manifest.calibration
    for name in ("merged", "adapter"):
        assert export(stored, data.prompts, LINEAGE, folder / name, "cpu", name == "adapter").agrees
    return Model(stored.path), data, folder


@pytest.fixture
def moved(router, tmp_path):
    return lambda name: shutil.copytree(router[2] / name, tmp_path / name)


@pytest.mark.parametrize("kind", ["merged", "adapter"])
def test_an_export_gives_the_evaluated_answer_and_confidence(router, moved, kind, monkeypatch):
    opened = Model(moved(kind))
    assert_alike(opened, router[0], QUESTIONS, monkeypatch)
    first = opened.predict(QUESTIONS[:1])[0]
    assert first["prediction"] == "bike" and 0 < first["confidence"] <= 1
    assert (opened.name, opened.version, opened.token_limit) == ("colours", "3", 900)
    assert opened.path.name == kind and opened.columns == ["q"]


def test_from_a_url_only_the_export_is_fetched(router, monkeypatch):
    bucket = fsspec.filesystem("memory")
    bucket.put(f"{router[2] / 'merged'}/", "/opening/", recursive=True)
    bucket.pipe("/opening/notes.txt", b"mine")
    opened = Model("memory://opening")
    bucket.rm("/opening", recursive=True)
    assert_alike(opened, router[0], QUESTIONS, monkeypatch)
    assert not (opened.path / "notes.txt").exists()
    with pytest.raises(UserError, match="memory://opening is not a stored model or an export"):
        Model("memory://opening")


def test_the_cards_example_gives_the_confidence(router, monkeypatch, capsys):
    folder = router[2] / "merged"
    example = re.findall("```python(.*?)```", (folder / "README.md").read_text(), re.DOTALL)[1]
    monkeypatch.chdir(folder)
    capsys.readouterr()
    exec(example.replace("<q>", QUESTIONS[0]))
    assert capsys.readouterr().out.strip() == str(router[0].predict(QUESTIONS[:1]))


def test_an_export_tells_nothing_of_this_machine_or_the_training(router, base_model):
    for file in [*(router[2] / "merged").iterdir(), router[2] / "adapter" / "trunktune.json"]:
        for private in (str(base_model), str(router[2]), "learning_rate", "losses", "parcel "):
            assert private.encode() not in file.read_bytes(), file.name


def test_a_json_chat_model_keeps_its_schema_system_text_and_files(
    base_model, tmp_path, monkeypatch
):
    rows = [
        {"messages": chat(row["q"], json.dumps({"by": row["a"]}), system="Route it.")}
        for row in parcel_rows(range(30))
    ]
    schema = {"type": "object", "properties": {"by": {"enum": ["van", "bike"]}}, "required": ["by"]}
    depot = Depot(base_model, tmp_path)
    data = depot.data(
        rows[:24],
        rows[24:],
        suffix="jsonl",
        prompt={"input": None, "output": None},
        answers={"type": "json", "schema": schema | {"additionalProperties": False}},
        training={"max_steps": 1, "lora": None},
    )
    stored = depot.train(data)
    (stored.path / "notes.safetensors").write_text("beside the weights")
    monkeypatch.setitem(CARRIED_FILES, "notes.safetensors", "notes.tensors")
    export(stored, data.prompts, LINEAGE, tmp_path / "out")
    chats = [{"messages": chat(question, system="Route it.")} for question in QUESTIONS]
    expected = outcome(Model(stored.path), chats, monkeypatch)
    shutil.rmtree(stored.path)
    opened = Model(tmp_path / "out")
    assert outcome(opened, QUESTIONS, monkeypatch) == expected
    assert all(json.loads(answer)["by"] in ("van", "bike") for answer in opened.answer(QUESTIONS))
    rules = ServingRules.of_stored(opened.stored.manifest)
    assert rules == ServingRules(ignores_system=True, data_system="Route it.")
    assert opened.stored.manifest.frame.is_single_turn
    assert (opened.stored.path / "notes.safetensors").read_text() == "beside the weights"


def test_an_adapter_finds_its_base_where_peft_does(router, moved, base_model, tmp_path):
    folder = moved("adapter")

    def open_on(base):
        settings = folder / "adapter_config.json"
        edit(settings, lambda document: document.update(base_model_name_or_path=str(base)))
        return Model(folder)

    with pytest.raises(UserError, match=r"it is gone\. Set base_model_name_or_path"):
        open_on(tmp_path / "base")
    with pytest.raises(UserError, match="it holds other weights"):
        open_on(router[2] / "merged")
    opened = open_on(shutil.copytree(base_model, tmp_path / "base"))
    assert opened.answer(QUESTIONS[:2]) == ["bike", "van"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda manifest: manifest.pop("description"), "earlier release.*export --version 3"),
        (lambda manifest: manifest.update(gguf="f16"), "is a GGUF export"),
        (lambda manifest: manifest.update(complete=False), "still being written"),
        (lambda manifest: manifest["files"].append("lost.json"), "it lacks lost.json"),
        (lambda manifest: manifest.pop("kind"), "trunktune.json in .* is damaged"),
        (
            lambda manifest: manifest["description"]["manifest"].update(weights_digest="0"),
            "merged is damaged, or was replaced",
        ),
        (
            lambda manifest: manifest["description"]["manifest"]["base_model"].update(
                trust_remote_code=True
            ),
            "pass trust_remote_code=True",
        ),
    ],
)
def test_an_export_that_cannot_answer_as_evaluated_is_refused(moved, change, message):
    folder = moved("merged")
    edit(folder / "trunktune.json", change)
    with pytest.raises(UserError, match=message):
        Model(folder).answer(QUESTIONS)


def test_an_export_is_not_evaluated(router):
    _, data, folder = router
    with pytest.raises(UserError, match="merged is an export"):
        trunktune.evaluate(Model(folder / "merged"), data)
