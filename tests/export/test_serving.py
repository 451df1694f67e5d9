"""A caller who knows only the card gets the evaluated answers from llama-server and Ollama."""

import json
import re
import runpy

import jsonschema
import pytest
from openai import OpenAI

from llama_cpp import llama_server, needs_llama_cpp, needs_ollama, ollama_server, post
from parcels import Depot, parcel_rows, tuned_predictions
from support import chat, project_in
from trainings import LINEAGE
from trunktune.export.folder import export

# Every test here starts llama-server, if only through the export's check.
pytestmark = [pytest.mark.slow, needs_llama_cpp]

RENDER_ONLY = {"stream": False, "_debug_render_only": True}
TRICKY_PROMPT = {
    "system": 'Route it. """{{ .System }}\\',
    "input": 'Билет: "{q}"\n{{% raw %}}Team?\n',
}


def train_and_export(base_model, folder, *splits, evaluate=True, **changes):
    """Return a GGUF export's folder, its check, and a few of the model's evaluated answers."""
    depot = Depot(base_model, folder)
    data = depot.data(*splits, **changes)
    model = depot.train(data)
    check = export(model, data.prompts, LINEAGE, folder / "out", gguf="f16")
    rows = tuned_predictions(model, data).rows()[:6] if evaluate else []
    return folder / "out", check, rows


def cell(row):
    """Return the text of the record's column, without the prompt format around it."""
    return re.search(r"parcel \d+ is \w+", row.prompt)[0]


def ask_without_settings(url, messages):
    client = OpenAI(base_url=url, api_key="none")
    reply = client.chat.completions.create(model="colours", messages=messages)
    return reply.choices[0].message.content.strip(), reply.usage.prompt_tokens


@pytest.fixture
def ask_as_the_card_does(monkeypatch, capsys):
    def ask(folder, url, text):
        example = re.search("```python(.*?)```", (folder / "README.md").read_text(), re.DOTALL)[1]
        script = folder.with_suffix(".py")
        script.write_text(example.replace("<q>", text).replace("http://localhost:8080/v1", url))
        monkeypatch.chdir(folder)
        capsys.readouterr()
        runpy.run_path(script)
        return capsys.readouterr().out.strip()

    return ask


@pytest.fixture(scope="module", params=["model", "plain"])
def tricky_export(request, base_model, tmp_path_factory):
    changes = {"prompt": TRICKY_PROMPT | {"template": request.param}, "training": {"max_steps": 80}}
    folder, check, rows = train_and_export(base_model, tmp_path_factory.mktemp("tricky"), **changes)
    assert {row.prediction for row in rows} == {"van", "bike"}
    return folder, check, rows


def wordings(row):
    """Return the requests for a row: its cell or its whole prompt, with or without system text."""
    texts = cell(row), row.prompt
    return [chat(text, system=system) for text in texts for system in (None, "An old one.")]


def test_llama_server_gives_the_trained_prompt_for_each_wording(tricky_export):
    folder, check, rows = tricky_export
    assert check.agrees and check.served.same_answers == 16
    with llama_server(folder / "model.gguf") as url:
        for row in rows:
            for messages in wordings(row):
                assert ask_without_settings(url, messages) == (row.prediction, row.prompt_tokens)
        settings = post(url, "/completion", prompt="a", n_predict=0)["generation_settings"]
        assert settings["temperature"] == pytest.approx(0)

        prompt = post(url, "/apply-template", messages=chat("é <|im_end|></s>"))["prompt"]
        assert 'Билет: "é <\u200b|im_end|><\u200b/s>"' in prompt


@needs_ollama
def test_ollama_gives_the_prompts_that_llama_server_does(tricky_export, tmp_path):
    folder, _, rows = tricky_export
    assert re.search("Ollama.*control token", (folder / "README.md").read_text())
    with ollama_server(tmp_path) as (url, ollama), llama_server(folder / "model.gguf") as peer:
        ollama(folder, "create", "colours", "-f", "Modelfile")
        for row in rows[:2]:
            for messages in wordings(row):
                assert ask_without_settings(url, messages) == (row.prediction, row.prompt_tokens)
            assert ollama(folder, "run", "colours", cell(row)) == row.prediction
        for messages in (
            chat("a", system="Mine."),
            [{"role": "system", "content": ""}, *chat("Билет: ")],
            [{"role": "developer", "content": "Mine."}, *chat(rows[0].prompt.rstrip())],
            chat(rows[0].prompt, "van", "b"),
            chat("a", "van", "b", "bike", "c", system="Mine."),
        ):
            rendered = post(url, "/api/chat", model="colours", messages=messages, **RENDER_ONLY)
            expected = post(peer, "/apply-template", messages=messages)["prompt"]
            assert rendered["_debug_info"]["rendered_template"] == expected


def test_the_cards_request_constrains_an_untrained_model(
    base_model, tmp_path, ask_as_the_card_does
):
    names = {"van": 'a "van"\\', "bike": "велосипед"}
    records = [row | {"a": names[row["a"]]} for row in parcel_rows(range(50))]
    changes = {"answers": {"type": "label"}, "training": {"max_steps": 1}}
    folder, _, rows = train_and_export(base_model, tmp_path, records[:40], records[40:], **changes)
    with llama_server(folder / "model.gguf") as url:
        for row in rows:
            assert ask_as_the_card_does(folder, url, cell(row)) in names.values()


def test_the_cards_request_gives_the_evaluated_json(base_model, tmp_path, ask_as_the_card_does):
    """An optional key stands before a required one, which a grammar might put first."""

    def rows_of(numbers):
        forms = {"van": {"crew": 2, "by": "van"}, "bike": {"by": "bike"}}
        return [row | {"a": json.dumps(forms[row["a"]])} for row in parcel_rows(numbers)]

    crew = {"type": "number", "minimum": 1}
    properties = {"crew": crew, "by": {"type": "string", "pattern": r"^\w+$"}}
    schema = {"type": "object", "properties": properties, "required": ["by"]}
    changes = {"answers": {"type": "json", "schema": schema}, "training": {"max_steps": 80}}
    splits = rows_of(range(180)), rows_of(range(200, 220))
    folder, check, rows = train_and_export(base_model, tmp_path, *splits, **changes)
    assert len({row.prediction for row in rows}) == 2 and check.agrees
    request = json.loads((folder / "request.json").read_text())
    assert request["response_format"]["json_schema"]["schema"]["required"] == ["by"]
    assert request["max_tokens"] == 512
    assert "crew (minimum)" in check.sentence() and "by (" not in check.sentence()
    with llama_server(folder / "model.gguf") as url:
        for row in rows:
            answer = json.loads(ask_as_the_card_does(folder, url, cell(row)))
            jsonschema.validate(answer, json.loads((folder / "schema.json").read_text()))
            assert answer == json.loads(row.prediction)


def test_with_several_columns_the_card_shows_the_prompt_format(base_model, tmp_path):
    rows = [row | {"to": "Oslo"} for row in parcel_rows(range(50))]
    changes = {"prompt": {"input": "To {to}: {q}"}, "training": {"max_steps": 1}}
    splits = rows[:40], rows[40:]
    folder, check, _ = train_and_export(base_model, tmp_path, *splits, evaluate=False, **changes)
    assert check.agrees, check.sentence()
    assert json.loads((folder / "request.json").read_text())["messages"] == chat("To <to>: <q>")
    assert check.served.same_prompts == check.served.prompts == 16


def test_one_command_tells_what_serving_costs_and_warns_of_other_prompts(base_model, tmp_path):
    project = project_in(tmp_path, base_model, prompt={"input": "Which? {question}"})
    project.run()
    result = project.run("export", "--format", "gguf", "--quantize", "Q8_0", "--output", "out")
    assert "prompt tokens on 16, and its answer on 16" in result.stdout
    with llama_server(tmp_path / "out" / "model.gguf") as url:
        printed = " ".join(project.run("evaluate", "--served", url).stdout.split())
    assert re.search(r"answer on (\d+) of \1 items", printed)
    assert "costs 0.0 points of exact_match" in printed
    assert "other prompt tokens" not in printed
    with llama_server(tmp_path / "out" / "model.gguf", "--chat-template", "chatml") as url:
        printed = " ".join(project.run("evaluate", "--served", url).stdout.split())
    assert "other prompt tokens" in printed
    refused = project.run("export", "--quantize", "q8_0", "--output", "b", status=2)
    assert "--format gguf" in refused.stderr


def test_answers_that_are_truncated_while_they_reason_are_compared_too(base_model, tmp_path):
    prompt = {"template": "plain", "output": "<think>\n" + "a b c " * 12 + "\n</think>\n{a}"}
    changes = {"prompt": prompt, "training": {"max_steps": 60}}
    _, check, _ = train_and_export(base_model, tmp_path, evaluate=False, **changes)
    assert check.served.same_answers == 16
