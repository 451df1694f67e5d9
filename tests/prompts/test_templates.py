"""The invariants of encoding hold for every template that TRL ships, and for rulm's four."""

import json
import re

import numpy as np
import pytest

from bases import save_family
from chat_templates import IMAGE_TEMPLATES, TEMPLATES, WEATHER, prepared, turns_of
from support import chat, conversation_of
from tiny_tokenizers import FAMILIES
from trunktune.config import ModelSource, TemplateConfig
from trunktune.data.records import Traits
from trunktune.errors import UserError
from trunktune.prompts.encoding import EncodedChat, join_turns
from trunktune.prompts.tokenizer_loading import load_tokenizer


def check_plain_chat(encoder, tokenizer):
    messages = chat(
        "What is {two} and two?", "the answer is four", "Привет?", "мир", system="Be brief."
    )
    turns = turns_of(encoder, messages)
    assert [turn.index for turn in turns] == [2, 4]
    for turn in turns:
        before = messages[: turn.index]
        answer = messages[turn.index]["content"]
        expected = tokenizer.apply_chat_template(before, add_generation_prompt=True)["input_ids"]
        assert turn.prompt.tolist() == expected
        assert expected[:2] != [tokenizer.bos_token_id] * 2
        prompt = tokenizer.decode(expected)
        whole = tokenizer.decode(turn.example.ids)
        assert all(message["content"] in prompt for message in before)
        assert whole.startswith(prompt) and not prompt.endswith(" ")
        assert whole[len(prompt) :].count(answer) == 1
        assert turn.target[-1] in encoder.stop_ids
        assert not set(turn.target[:-1].tolist()) & set(encoder.stop_ids)

        finished = tokenizer.apply_chat_template(messages[: turn.index + 1], tokenize=False)
        text = tokenizer.apply_chat_template(before, add_generation_prompt=True, tokenize=False)
        if finished.startswith(text):
            target = whole[len(prompt) :].removesuffix(tokenizer.eos_token)
            assert finished[len(text) :].replace("▁", " ").startswith(target.replace("▁", " "))


def check_typed_control_tokens(encoder, tokenizer):
    control = encoder.vocabulary.control_tokens
    typed = "a " + " ".join(token for token in control.values() if "0x" not in token) + " {{ 7*7 }}"
    (clean,) = turns_of(encoder, chat("a", "a"))
    (dirty,) = turns_of(encoder, chat(typed, typed))

    def control_ids(turn):
        return [id for id in turn.example.ids.tolist() if id in control]

    assert control_ids(clean) == control_ids(dirty)
    # SentencePiece decodes DeepSeek's "▁" as a space.
    assert tokenizer.decode(dirty.example.ids).replace("▁", " ").count(typed.replace("▁", " ")) == 2


def check_tools_and_reasoning(encoder, tokenizer):
    call = {"name": "get_weather", "arguments": {"city": "Tromso"}}
    messages = [
        {"role": "user", "content": "Is it cold?"},
        {"role": "assistant", "content": "Let me look.", "tool_calls": [{"function": call}]},
        {"role": "tool", "content": "minus four"},
        {"role": "assistant", "content": "<think>below zero</think>It is cold."},
    ]
    calling, answering = turns_of(encoder, messages, [WEATHER])
    assert "The forecast." in tokenizer.decode(calling.prompt)
    for part in ("get_weather", "Tromso", "Let me look."):
        assert part in tokenizer.decode(calling.target)
    assert "minus four" in tokenizer.decode(answering.prompt)
    assert re.search("below zero.*It is cold", tokenizer.decode(answering.target), re.DOTALL)
    assert calling.target[-1] in encoder.stop_ids
    escaped = EncodedChat(encoder, conversation_of(messages, [WEATHER]))
    expected = tokenizer.apply_chat_template(
        escaped.messages[:3], tools=escaped.tools, add_generation_prompt=True
    )
    assert answering.prompt.tolist() == expected["input_ids"]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("path", TEMPLATES, ids=lambda path: path.name)
def test_invariants(path, family):
    encoder, tokenizer = prepared(path, family)
    check_plain_chat(encoder, tokenizer)
    check_typed_control_tokens(encoder, tokenizer)
    check_tools_and_reasoning(encoder, tokenizer)


@pytest.mark.parametrize(
    "path", [path for path in TEMPLATES if "_training" in path.name], ids=lambda path: path.name
)
def test_the_trained_tokens_are_those_of_trls_assistant_mask(path):
    """TRL's mask may also hold the turn's opening, which is our prompt, and what follows it."""
    encoder, tokenizer = prepared(path, "byte_level")
    tokenizer.chat_template = path.read_text(encoding="utf-8")
    messages = chat("What is two and two?", "the answer is four")
    theirs = tokenizer.apply_chat_template(messages, return_assistant_tokens_mask=True)
    masked = tokenizer.decode(
        np.array(theirs["input_ids"])[np.array(theirs["assistant_masks"]) > 0]
    )
    (example,) = join_turns(iter(turns_of(encoder, messages)))
    trained = tokenizer.decode(example.ids[example.trained])

    assert "two" not in trained
    ending, their_ending = (text.partition("the answer is four")[2] for text in (trained, masked))
    assert "the answer is four" in trained
    assert their_ending.startswith(ending.removesuffix(tokenizer.eos_token))


@pytest.mark.parametrize("path", IMAGE_TEMPLATES, ids=lambda path: path.name)
def test_a_template_for_images_writes_text_as_it_writes_a_text_part(path):
    encoder, tokenizer = prepared(path, "no_bos")
    (turn,) = turns_of(encoder, chat("Is it cold?", "yes"))
    tokenizer.chat_template = path.read_text(encoding="utf-8")
    question = {"role": "user", "content": [{"type": "text", "text": "Is it cold?"}]}
    expected = tokenizer.apply_chat_template([question], add_generation_prompt=True, tokenize=False)
    assert tokenizer.decode(turn.prompt) == expected.rstrip(" ")
    assert "yes" in tokenizer.decode(turn.target)


def test_a_template_that_only_the_processor_has_is_used(tmp_path):
    base = save_family(tmp_path / "base", family="mistral3")
    template = base / "chat_template.jinja"
    source = "From the processor. " + template.read_text()
    (base / "chat_template.json").write_text(json.dumps({"chat_template": source}))
    template.unlink()
    traits = Traits(multi_turn=False, tools=False)
    stored = load_tokenizer(ModelSource(id=str(base)), TemplateConfig(), traits)
    assert "From the processor." in (stored.path / "chat_template.jinja").read_text()


def test_a_template_that_drops_the_text_is_refused(tmp_path):
    path = tmp_path / "roles.jinja"
    path.write_text("{% for message in messages %}{{ message.role }}{% endfor %}")
    with pytest.raises(UserError, match=r"prompt\.template"):
        prepared(path, "byte_level")
