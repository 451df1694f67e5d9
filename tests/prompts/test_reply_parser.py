"""What a template renders parses back into the same reasoning, text and tool calls."""

from dataclasses import replace
from functools import cache
from itertools import product
from shutil import copytree

import numpy as np
import pytest

from chat_templates import IMAGE_TEMPLATES, TEMPLATES, prepared
from support import colour_parameters, colour_rows, conversation_of, encoder_for, write_rows
from tiny_tokenizers import tiny_tokenizer
from trunktune import Config, Model, evaluate, prepare, train
from trunktune.answers import answer_type_for
from trunktune.answers.decoding import Decoder, target_ids
from trunktune.data.answer_form import AnswerForm
from trunktune.data.questions import Question
from trunktune.prompts.encoding import Encoder
from trunktune.prompts.prompter import Prompter
from trunktune.prompts.tokenizer import ChatTokenizer
from trunktune.prompts.turns import Turn

BY_NAME = {path.stem: path for path in TEMPLATES}
QUESTION = {"role": "user", "content": "Send it."}
REASONING = "It is heavy.\nSo not by bike."
ARGUMENTS = {
    "city": 'Tromsø, or:\n  the "North\'s" end \\ (a=1)',
    "zip": "9008",
    "flag": "true",
    "kilos": 12,
    "fragile": False,
    "note": None,
    "sizes": [1.5, "a, b", {"deep": True, "none": None}],
    "to": {"name": "Al", "floor": 2},
}
_TYPES = ["string", "string", "string", "integer", "boolean", "null", "array", "object"]
_PROPERTIES = {
    key: {"type": kind, "description": "A."} for key, kind in zip(ARGUMENTS, _TYPES, strict=True)
}
TOOLS = [
    {"name": name, "description": "B.", "parameters": {"type": "object", "properties": properties}}
    for name, properties in [("send", _PROPERTIES), ("look_up", {})]
]
SEND = {"name": "send", "arguments": ARGUMENTS}
LOOK_UP = {"name": "look_up", "arguments": {}}


@cache
def encoder_of(name):
    return prepared(BY_NAME[name], "no_bos")[0]


def encode(encoder, content, reasoning="", calls=()):
    turn = {"role": "assistant", "content": content, "reasoning_content": reasoning}
    turn["tool_calls"] = [{"function": call} for call in calls]
    conversation = conversation_of([QUESTION, turn], TOOLS if calls else None)
    (encoded,) = encoder.turns(conversation)
    return encoded, conversation.tools


@pytest.mark.parametrize("path", TEMPLATES + IMAGE_TEMPLATES, ids=lambda path: path.name)
def test_every_combination_of_reasoning_text_and_calls_parses_back(path):
    encoder, _ = prepared(path, "no_bos")
    prompter = Prompter(encoder)
    call_lists = [(), (SEND,), (LOOK_UP,), (SEND, LOOK_UP, SEND)]
    for reasoning, content, calls in product(["", REASONING], ["", "van"], call_lists):
        if not (content or calls):
            continue
        turn, tools = encode(encoder, content, reasoning, calls)
        expected = reasoning, content, calls
        if path.name.startswith("gptoss") and content and calls:
            if reasoning:
                assert turn.reason == "refused_by_template"
                continue
            expected = content, "", calls  # The template writes this text as reasoning.
        if len(calls) > 1 and not isinstance(turn, Turn):
            assert path.name.startswith(("gptoss", "llama3_")), turn
            continue
        ids = turn.target.tolist()
        assert not set(ids[:-1]) & set(encoder.stop_ids)
        parsed = prompter.parse(turn.prompt, ids, tools)
        written = encoder.vocabulary.decode(ids)
        assert (parsed.reasoning, parsed.content, parsed.calls) == expected, written
        assert calls or parsed.text == content
        assert not parsed.has_malformed_call, written

    turn, _ = encode(encoder, "van", REASONING)
    ids = turn.target.tolist()
    for length in range(1, len(ids)):
        cut = prompter.parse(turn.prompt, ids[:length])
        assert cut.text.startswith("van") or "van".startswith(cut.text), ids[:length]


# How each family's models write reasoning, as their makers document it.
THOUGHTS = {
    "gptoss": "<|channel|>analysis<|message|>why<|end|><|start|>assistant"
    "<|channel|>final<|message|>van",
    "gemma4": "<|channel>thought\nwhy\n<channel|>van",
    "gemma4_v6": "<|channel>thought\nwhy\n<channel|>van",
    "mistral_large_4": "[THINK]why[/THINK]van",
    "lfm2_2_5": "<think>why</think>van",
    "qwen3_5_think": "why\n</think>\n\nvan",
}


@pytest.mark.parametrize(("name", "written"), THOUGHTS.items(), ids=THOUGHTS)
def test_reasoning_is_trained_and_read_in_the_familys_own_markers(name, written):
    encoder = encoder_of(name)
    for content, reasoning in [("van", "why"), ("<think>why</think>van", "")]:
        turn, _ = encode(encoder, content, reasoning)
        trained = encoder.vocabulary.decode(turn.target[:-1])
        assert trained.replace("\n", "") == written.replace("\n", "")
    ids = [*encoder.vocabulary.encode_continuation(written).tolist(), encoder.eos_id]
    reply = Decoder(encoder).reply(turn.prompt, ids, None)
    assert (reply.reasoning, reply.text, reply.content) == ("why", "van", "van")

    ids = encoder.vocabulary.encode_continuation(written.partition("why")[0] + "why").tolist()
    cut = Decoder(encoder).reply(turn.prompt, ids, None)
    assert (cut.reasoning, cut.text, cut.has_reasoned) == ("why", "", True)


@pytest.mark.parametrize("name", [*THOUGHTS, "inkling", "laguna", "muse_spark", "olmo3_think"])
@pytest.mark.parametrize(
    ("form", "answer"),
    [
        (AnswerForm(labels=["bike", "van"]), "van"),
        (AnswerForm(json_schema={"type": "object"}), '{"by": "van"}'),
    ],
    ids=["label", "json"],
)
def test_a_constrained_answer_has_no_markers(name, form, answer):
    encoder = encoder_of(name)
    decoder = answer_type_for(form).decoder(encoder)
    (guide,) = decoder.guides(1)
    ids = []
    for token in target_ids(answer, form, encoder):
        mask = np.zeros(encoder.vocabulary.size, bool)
        guide.allow(mask)
        assert mask[token]
        forced = guide.follow(token, 0)
        ids += [token, *forced]
        if forced:
            break
    reply = decoder.reply(encode(encoder, answer)[0].prompt, ids, guide)
    assert (reply.text, reply.ending) == (answer, "stop")


@pytest.mark.parametrize("name", ["gemma4", "gptoss", "lfm2_2_5", "qwen3", "qwen3_5_think"])
def test_a_call_that_is_cut_short_is_never_read_with_other_arguments(name):
    encoder = encoder_of(name)
    turn, tools = encode(encoder, "", calls=[SEND])
    ids = turn.target.tolist()
    replies = [
        Decoder(encoder).reply(turn.prompt, ids[:end], None, tools)
        for end in range(1, len(ids) + 1)
    ]
    assert all(reply.calls in ((), (SEND,)) for reply in replies)
    assert replies[-1].calls == (SEND,) and replies[-1].content == ""
    assert Prompter(encoder).reference(question_with("", [SEND])) == replies[-1].text


def question_with(content, calls=()):
    turn = {"role": "assistant", "content": content, "tool_calls": list(calls)}
    return Question(conversation_of([QUESTION, turn], TOOLS), 1)


def test_a_reference_that_spells_out_the_templates_markers_loses_its_reasoning_too():
    prompter = Prompter(encoder_of("mistral_large_4"))
    assert prompter.reference(question_with("[THINK]why[/THINK]van")) == "van"


def test_json_is_a_call_of_llamas_only_if_it_names_a_tool():
    encoder = encoder_of("llama3_1")
    text = '{"name": "look_up", "parameters": {}}'
    tools = question_with("van").conversation.tools
    assert encoder.parser.parse(text, tools=tools).calls == (LOOK_UP,)
    assert encoder.parser.parse(text).content == text


def test_a_prompt_that_ends_like_half_a_tag_is_not_repeated_in_the_answer():
    plain, _ = encoder_for(tiny_tokenizer("no_bos"), template="plain")
    turn = {"role": "assistant", "content": "van", "reasoning_content": "why"}
    (encoded,) = plain.turns(conversation_of([{"role": "user", "content": "x<3"}, turn]))
    assert plain.vocabulary.decode(encoded.target) == "<think>\nwhy\n</think>\n\nvan</s>"


@pytest.mark.parametrize(
    ("name", "reasoning", "earlier", "today"),
    [
        ("olmo3_think", "", "van", "\n</think>\n\nvan"),
        ("gemma4", "why", "<think>\nwhy\n</think>\n\nvan", "<|channel>thought\nwhy\n<channel|>van"),
    ],
)
def test_a_version_stored_earlier_keeps_its_tokens_and_its_answers(
    tmp_path, name, reasoning, earlier, today
):
    encoder = encoder_of(name)
    folder = copytree(encoder.format.tokenizer.path, tmp_path / "tokenizer")
    manifest = encoder.format.tokenizer.manifest
    stored = type(manifest)(**manifest.model_dump(exclude={"trains_markers"}))
    old = Encoder(replace(encoder.format, tokenizer=ChatTokenizer.seal(folder, stored)))
    for version, expected in [(old, earlier), (encoder, today)]:
        turn, _ = encode(version, "van", reasoning)
        assert version.vocabulary.decode(turn.target[:-1]) == expected
        parsed = Prompter(version).parse(turn.prompt, turn.target.tolist())
        assert (parsed.reasoning, parsed.text) == (reasoning, "van")
        at_token_limit = Prompter(version).parse(turn.prompt, turn.target[:-1].tolist())
        assert at_token_limit.text == "van"


def test_scores_and_python_give_the_answer_alone(base_model, tmp_path):
    template = tmp_path / "channels.jinja"
    template.write_text(
        "{% for m in messages %}{{ m.role }}{% if m.thinking %}[WHY]{{ m.thinking }}[SO]{% endif %}"
        "{{ m.content }}<|im_end|>{% endfor %}{% if add_generation_prompt %}assistant{% endif %}"
    )
    source = write_rows(tmp_path / "data.csv", colour_rows())
    prompt = {"template": str(template), "output": "<think>yes</think>{answer}"}
    changes = {"prompt": prompt, "training": {"max_steps": 100}, "answers": {"type": "text"}}
    data = prepare(Config(**colour_parameters(base_model, source, **changes)))
    assert "[WHY]yes[SO]" in "".join(span.text for span in data.tokens.manifest.samples[0])
    train(data, tmp_path / "model")
    model = Model(tmp_path / "model")
    assert model.answer([{"question": "item 7 is green"}]) == ["green"]
    assert evaluate(model, data).scores["exact_match"] > 0.8
