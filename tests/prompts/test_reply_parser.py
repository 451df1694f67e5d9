"""What a template renders parses back into the same reasoning, text and tool calls."""

from itertools import product

import pytest

from chat_templates import TEMPLATES, prepared
from support import conversation_of
from trunktune.prompts.prompter import Prompter
from trunktune.prompts.turns import Turn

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


def encode(encoder, content, reasoning="", calls=()):
    turn = {"role": "assistant", "content": content, "reasoning_content": reasoning}
    turn["tool_calls"] = [{"function": call} for call in calls]
    conversation = conversation_of([QUESTION, turn], TOOLS if calls else None)
    (encoded,) = encoder.turns(conversation)
    return encoded, conversation.tools


@pytest.mark.parametrize("path", TEMPLATES, ids=lambda path: path.name)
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

    turn, _ = encode(encoder, "van", REASONING)
    ids = turn.target.tolist()
    for length in range(1, len(ids)):
        cut = prompter.parse(turn.prompt, ids[:length])
        assert cut.text.startswith("van") or "van".startswith(cut.text), ids[:length]
