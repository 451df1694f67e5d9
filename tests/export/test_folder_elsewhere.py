"""The Hugging Face folder works in other programs: transformers 4, minijinja and llama.cpp."""

import json
import os
import subprocess
import sys
from pathlib import Path

import minijinja
import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForImageTextToText, AutoTokenizer

from bases import change_json, run_on, save_base, save_multimodal, tuned_on
from chat_templates import WEATHER
from forks import run_script
from llama_cpp import llama_server, needs_llama_cpp, post
from support import REAL_DATA, chat, encoder_for
from tiny import tiny_model
from tiny_tokenizers import CHATML, CHATML_TOKENS, tiny_tokenizer
from trainings import LINEAGE, trained
from trunktune.contenders.model import Model
from trunktune.export.folder import export
from trunktune.export.served_template import served_template
from trunktune.export.serving_rules import ServingRules
from trunktune.models.loading import load_tuned
from trunktune.prompts.template_fixes import HERMES_TOOLS, make_portable

OLD_TRANSFORMERS = os.environ.get("TRUNKTUNE_OLD_TRANSFORMERS", "")
GENERATE_SCRIPT = """
import json, sys, transformers
found = []
for folder in sys.argv[1:]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    inputs = tokenizer.apply_chat_template(
        [{"role": "user", "content": "  item 12 is   Привет\\n" * 3}],
        add_generation_prompt=True, return_dict=True, return_tensors="pt",
    )
    found.append(model.generate(**inputs, max_new_tokens=20)[0].tolist())
print(json.dumps([transformers.__version__, found]))
"""
ARGUMENTS = {"city": "Tromsø</s>"}
CALL = {"type": "function", "function": {"name": "get_weather", "arguments": ARGUMENTS}}
WITH_A_CALL = [
    *chat("Rain?"),
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "content": "Yes.</s>"},
]
CHATS = [
    (chat(" Hi <b> & 'you' "), None),
    (chat("Hi", "Hello", "Привет\n", system="Mine."), None),
    (chat("Вопрос: é<|im_end|> →", "</s>", "<s>", system="<s>"), None),
    (WITH_A_CALL, [{"type": "function", "function": WEATHER}]),
]
OUR_TEMPLATES = [
    "model",
    "plain",
    "h2o",
    *map(str, sorted(REAL_DATA.glob("rulm_templates/*.json"))),
]


@pytest.mark.skipif(
    not OLD_TRANSFORMERS, reason="TRUNKTUNE_OLD_TRANSFORMERS names no transformers 4.57."
)
def test_transformers_4_gives_the_same_ids_and_answers(tmp_path):
    scaled = {"rope_type": "linear", "rope_theta": 300.0, "factor": 4.0}
    cases = {
        "llama": ("byte_level", {"rope_parameters": scaled}),
        "mistral": ("sentencepiece", {}),
        "qwen2": ("no_bos", {"rope_parameters": {"rope_type": "default", "rope_theta": 50.0}}),
        "gemma3_text": ("byte_level", {}),
    }
    for family, (kind, settings) in cases.items():
        tokenizer = tiny_tokenizer(kind, CHATML, CHATML_TOKENS)
        base = tmp_path / f"{family}-base"
        tiny_model(family, vocab_size=len(tokenizer), **settings).save_pretrained(base)
        tokenizer.save_pretrained(base)
        model, run = tuned_on(base, max_steps=1)
        assert export(model, run.prompts, LINEAGE, tmp_path / family).agrees

    script = tmp_path / "generate.py"
    script.write_text(GENERATE_SCRIPT)
    command = [script, *(tmp_path / family for family in cases)]
    environment = os.environ | {"PYTHONPATH": OLD_TRANSFORMERS}
    old = subprocess.run(
        [sys.executable, *command], env=environment, capture_output=True, text=True
    )
    new = run_script(command, tmp_path, dict(os.environ))
    assert old.returncode == new.returncode == 0, old.stderr + new.stderr
    old_version, old_ids = json.loads(old.stdout)
    new_version, new_ids = json.loads(new.stdout)
    assert old_version.startswith("4.57") and new_version.startswith("5")
    assert old_ids == new_ids


@pytest.fixture(params=OUR_TEMPLATES, ids=lambda name: Path(name).stem)
def served_tokenizer(request):
    tokenizer = tiny_tokenizer(template=CHATML, control=CHATML_TOKENS)
    encoder, stored = encoder_for(tokenizer, template=request.param, system="Be brief.")
    stored.chat_template = served_template(
        encoder.format, ServingRules(around_cell=("Вопрос: ", " →\n"))
    )
    return stored


def render_prompt(tokenizer, messages, tools):
    return tokenizer.apply_chat_template(
        messages, tools, add_generation_prompt=True, tokenize=False
    )


def test_minijinja_renders_our_templates_alike(served_tokenizer):
    environment = minijinja.Environment(trim_blocks=True, lstrip_blocks=True, pycompat=True)
    for messages, tools in CHATS:
        variables = {"messages": messages, "tools": tools, "add_generation_prompt": True}
        found = environment.render_str(
            served_tokenizer.chat_template, **variables, **served_tokenizer.special_tokens_map
        )
        found = found.replace("\\u003c", "<").replace("\\u003e", ">")  # Its JSON is safe for HTML.
        assert found == render_prompt(served_tokenizer, messages, tools)


def test_a_call_without_content_reaches_the_stored_template_as_it_was_sent():
    template = "{% for message in messages %}{{ message | tojson }}{% endfor %}{{ tools | tojson }}"
    encoder, stored = encoder_for(tiny_tokenizer(template=template, control=CHATML_TOKENS))
    call = {"type": "function", "function": {"name": "get_time", "arguments": {}}}
    answer = {"role": "assistant", "tool_calls": [call]}
    messages = [*chat("When?"), answer, answer | {"content": None}]
    expected = render_prompt(stored, messages, None)
    stored.chat_template = served_template(encoder.format, ServingRules())
    assert render_prompt(stored, messages, None) == expected


@pytest.fixture(scope="module")
def any_gguf(tmp_path_factory):
    folder = tmp_path_factory.mktemp("any")
    model, run = tuned_on(save_base(folder / "base"), max_steps=1)
    export(model, run.prompts, LINEAGE, folder / "out", gguf="f16")
    return folder / "out" / "model.gguf"


@needs_llama_cpp
def test_llama_cpp_renders_our_templates_alike(served_tokenizer, any_gguf, tmp_path):
    template = tmp_path / "template.jinja"
    template.write_text(served_tokenizer.chat_template)
    with llama_server(any_gguf, "--chat-template-file", template) as url:
        for messages, tools in CHATS:
            found = post(url, "/apply-template", messages=messages, tools=tools or [])["prompt"]
            assert found == render_prompt(served_tokenizer, messages, tools)


def test_a_template_of_the_first_release_is_made_portable():
    source = (
        '{% set frames = {"user": ["[", "]"]} %}'
        '{% set message = {"role": "user", "content": "a"} %}'
        '{% set rendered = "<s>" ~ message.content.join(frames[message.role]) %}'
        '{{ "!" ~ rendered.removeprefix("<s>") }}'
    )
    assert minijinja.Environment(pycompat=True).render_str(make_portable(source)) == "![a]"
    released = HERMES_TOOLS.replace("~ listed ~", "~ tools | map('tojson') | join ~")
    assert make_portable(f"a{released}b{{%- endif %}}\n") == f"a{HERMES_TOOLS}b{{%- endif %}}\n"


def test_files_follow_the_umask_and_decoding_is_as_evaluated(tmp_path):
    base = save_base(tmp_path / "base")
    change_json(base / "generation_config.json", do_sample=True, repetition_penalty=1.3, top_k=20)
    for name in ("tokenizer.model", "preprocessor_config.json"):
        (base / name).write_text("{}")
    model, run = tuned_on(base, {"precision": "float32"}, max_steps=1, lora=None)
    out = tmp_path / "out"
    earlier_umask = os.umask(0o027)
    try:
        export(model, run.prompts, LINEAGE, out)
    finally:
        os.umask(earlier_umask)
    assert {file.stat().st_mode & 0o777 for file in out.iterdir()} == {0o640}
    assert out.stat().st_mode & 0o777 == 0o750
    assert (out / "tokenizer.model").exists() and (out / "preprocessor_config.json").exists()
    settings = json.loads((out / "generation_config.json").read_text())
    assert not settings.keys() & {"repetition_penalty", "top_k"} and not settings.get("do_sample")
    assert "vLLM, which is untested here" in (out / "README.md").read_text()


@pytest.mark.parametrize("family", ["gemma3", "qwen3_5"])
def test_an_adapter_fits_the_whole_multimodal_model(family, tmp_path):
    base = save_multimodal(tmp_path / "base", family)
    model, run = tuned_on(base, learning_rate=0.05)
    out = tmp_path / "out"
    assert export(model, run.prompts, LINEAGE, out, adapter_only=True).agrees

    ids = torch.tensor([AutoTokenizer.from_pretrained(out).encode("item 3 is red")])
    whole = AutoModelForImageTextToText.from_pretrained(base)
    spec = model.spec("float32")
    untuned = whole(ids).logits
    expected = load_tuned(spec.base, spec.weights)(ids).logits
    assert not torch.allclose(untuned, expected, atol=1e-2)
    assert torch.allclose(PeftModel.from_pretrained(whole, out)(ids).logits, expected, atol=1e-4)
    opened = Model(out, precision="float32").spec
    assert torch.allclose(load_tuned(opened.base, opened.weights)(ids).logits, expected, atol=1e-4)

    retrained, _ = trained(run_on(base, start_from=str(out), max_steps=1, learning_rate=1e-9))
    assert torch.allclose(load_tuned(spec.base, retrained.weights)(ids).logits, expected, atol=1e-4)
