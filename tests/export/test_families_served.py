"""Each current family's export gives the answer alone, in transformers, llama-server and Ollama."""

import json

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

import gguf_models
from bases import tuned_on
from family_exports import ask, card_request, run_card_example, template_named, tuned
from llama_cpp import llama_server, needs_llama_cpp, needs_ollama, ollama_server, post
from parcels import parcel_rows
from support import chat
from trainings import LINEAGE
from trunktune.config import EndpointConfig
from trunktune.contenders.endpoint import Endpoint
from trunktune.contenders.model import Model
from trunktune.contenders.remote import ServedCompleter
from trunktune.evaluation.items import gather_items
from trunktune.export.folder import export

pytestmark = [pytest.mark.slow, needs_llama_cpp]

RENDER_ONLY = {"stream": False, "_debug_render_only": True}
LABELS = {"type": "label"}
JSON = {"answers": {"type": "json"}, "training": {"max_steps": 50}}


@pytest.fixture(scope="module")
def in_ollama(tmp_path_factory):
    """Yield a function that puts an export into Ollama under its card's name, and gives the URL."""
    with ollama_server(tmp_path_factory.mktemp("ollama")) as (url, ollama):

        def create(folder):
            name = json.loads((folder / "request.json").read_text())["model"]
            with (folder / "Modelfile").open("a") as modelfile:
                modelfile.write("PARAMETER num_thread 1\n")  # More would spin on a busy machine.
            ollama(folder, "create", name, "-f", "Modelfile")
            return url

        yield create


@pytest.fixture(scope="module", params=["Qwen3", "Qwen3.5", "Gemma 3", "Gemma 4", "LFM2"])
def family(request):
    return request.param


@pytest.fixture(scope="module")
def labeller(family, tmp_path_factory):
    """Return a label model, its GGUF export and its Hugging Face folder."""
    model = tuned(tmp_path_factory.mktemp("labeller"), family, answers=LABELS)
    assert [row.prediction for row in model.rows] == ["van", "bike"]
    return model, model.export("gguf", gguf="f16"), model.export("hf")


def test_the_cards_transformers_example_prints_the_label_alone(labeller, capsys):
    model, _, folder = labeller
    run_card_example(folder, model.rows[1])
    assert capsys.readouterr().out.strip() == "bike"


@needs_ollama
def test_ollama_gives_the_label_alone(family, labeller, in_ollama):
    model, folder, _ = labeller
    url = in_ollama(folder)
    for row in model.rows:
        request = card_request(folder, row)
        assert ask(url, **request) == (row.prediction, row.prompt_tokens)
    # Qwen3.5's prompt and its empty reasoning share a token when the prompt holds both.
    needs_thinking = "leave thinking on" in (folder / "README.md").read_text()
    assert needs_thinking == (family == "Qwen3.5")
    if not needs_thinking:
        assert ask(url, **request, reasoning_effort="none")[0] == row.prediction


@needs_ollama
def test_ollama_has_the_prompts_and_log_probabilities_of_transformers(labeller, in_ollama):
    model, folder, hf_folder = labeller
    url = in_ollama(folder)
    name = card_request(folder, model.rows[0])["model"]
    tokenizer = AutoTokenizer.from_pretrained(hf_folder)
    for messages in (chat("Q: a", " van\n", "Q: b ", "bike", "Q: c"), chat("Q:  a b\n\t ")):
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        rendered = post(url, "/api/chat", model=name, messages=messages, **RENDER_ONLY)
        assert rendered["_debug_info"]["rendered_template"] == prompt

    ids = tokenizer(prompt, add_special_tokens=False, return_tensors="pt").input_ids
    config = AutoConfig.from_pretrained(hf_folder)
    if config.model_type.startswith("gemma"):
        config.get_text_config().sliding_window += 1  # The manual names this fault of Ollama's.
    with torch.no_grad():
        logits = AutoModelForCausalLM.from_pretrained(hf_folder, config=config)(ids).logits[0, -1]
    one_token = {"raw": True, "stream": False, "options": {"num_predict": 1}}
    reply = post(
        url, "/api/generate", model=name, prompt=prompt, logprobs=True, top_logprobs=5, **one_token
    )
    assert reply["prompt_eval_count"] == ids.shape[1]
    found = [token["logprob"] for token in reply["logprobs"][0]["top_logprobs"]]
    assert found == pytest.approx(logits.log_softmax(-1).topk(5).values.tolist(), abs=0.02)


def prompt_tokens_as_a_rival(tuned, url, name):
    """Return the counts by which `evaluate --served` tells that a server has another template."""
    model = Model(tuned.model.path, precision="float32")
    endpoint = Endpoint("served", EndpointConfig(url=url, model=name), None)
    patterns = model.spec.format.patterns
    completer = ServedCompleter(endpoint, model.answer_type, patterns, model.prompter.encoder)
    items = gather_items(list(tuned.data.prompts.main_conversations("test")), None, 0)
    return [reply.prompt_tokens for reply in completer.complete(items, None)]


def json_rows(numbers):
    return [row | {"a": json.dumps({"by": row["a"]})} for row in parcel_rows(numbers)]


def test_json_after_a_prompt_that_opens_reasoning_is_left_to_llama_server(tmp_path):
    prompt = {"template": str(template_named("qwen3_5_think"))}
    model = tuned(tmp_path, "Qwen3", json_rows, prompt=prompt, **JSON)
    folder = model.export("gguf", gguf="f16")  # Its check compares llama-server's answers.
    assert "enable_thinking: false" in (folder / "README.md").read_text()
    assert not (folder / "Modelfile").exists()


@needs_ollama
def test_both_servers_apply_the_schema_after_empty_reasoning(tmp_path, in_ollama):
    model = tuned(tmp_path, "Qwen3", json_rows, **JSON)
    folder = model.export("gguf", gguf="f16")
    with llama_server(folder / "model.gguf") as llama_url:
        for url in (llama_url, in_ollama(folder)):
            for row in model.rows:
                request = card_request(folder, row)
                assert json.loads(ask(url, **request)[0]) == json.loads(row.prediction)
            request["response_format"]["json_schema"]["schema"] = {"const": {"by": "jet"}}
            assert json.loads(ask(url, **request)[0]) == {"by": "jet"}
            counts = prompt_tokens_as_a_rival(model, url, request["model"])
            assert counts == [row.prompt_tokens for row in model.rows]


@needs_ollama
def test_reasoning_that_the_template_does_not_know_stays_out_of_the_answer(tmp_path, in_ollama):
    prompt = {"system": None, "output": "<think>\nso\n</think>\n\n{a}"}
    model = tuned(tmp_path, "SmolLM2", prompt=prompt, training={"max_steps": 50})
    assert [row.prediction for row in model.rows] == ["van", "bike"]
    folder = model.export("gguf", gguf="f16")
    with llama_server(folder / "model.gguf") as llama_url:
        for url in (llama_url, in_ollama(folder)):
            for row in model.rows:
                assert ask(url, **card_request(folder, row)) == (row.prediction, row.prompt_tokens)
    # Ollama applies a caller's schema in a second request, which holds the reasoning.
    messages = [*chat("a"), {"role": "assistant", "thinking": "so\n"}]
    name = card_request(folder, row)["model"]
    rendered = post(url, "/api/chat", model=name, messages=messages, **RENDER_ONLY)
    ending = "Q: a<|im_end|>\n<|im_start|>assistant\n<think>\nso\n</think>\n\n"
    assert rendered["_debug_info"]["rendered_template"].endswith(ending)


def test_a_model_whose_yarn_ollama_gets_wrong_has_no_modelfile(tmp_path):
    model, run = tuned_on(
        gguf_models.save_family(tmp_path / "base", *gguf_models.FAMILIES["Qwen3"]), max_steps=1
    )
    check = export(model, run.prompts, LINEAGE, tmp_path / "out", gguf="f16")
    card = (tmp_path / "out" / "README.md").read_text()
    assert "YaRN" in check.sentence() and "YaRN" in card and "ollama create" not in card
    assert (tmp_path / "out" / "model.gguf").exists()
    assert not (tmp_path / "out" / "Modelfile").exists()
