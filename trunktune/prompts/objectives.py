"""What each objective takes from a conversation: answers, pairs of them, or prompts alone."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from trunktune.config import ObjectiveName
from trunktune.data.conversation import Conversation
from trunktune.prompts.encoding import Dropped, EncodedChat, Encoder, Turn
from trunktune.prompts.rendering import Refused


def turns_for(
    objective: ObjectiveName, encoder: Encoder, conversation: Conversation
) -> Iterator[Turn | Dropped]:
    if objective == "sft":
        yield from encoder.turns(conversation)
        return
    chat = EncodedChat(encoder, conversation)
    for index in conversation.answers():
        message = conversation.messages[index]
        if message.role == "text":
            yield Dropped("raw_text")
        elif message.final and message.trained:
            try:
                yield from _pair(chat, index) if objective == "dpo" else [_prompt(chat, index)]
            except Refused as error:
                yield Dropped("refused_by_template", str(error))


def fit_pair(chat: EncodedChat, chosen: int, rejected: int) -> tuple[Turn, Turn]:
    """Both answers after one prompt: the history that fits beside the longer of them."""
    history = chat.conversation.history(chosen)
    better, start = chat.fit(chosen, history, None, 0)
    worse, later_start = chat.fit(rejected, history, None, start)
    if later_start > start:
        better, _ = chat.fit(chosen, history, None, later_start)
    return better, worse


def fault_of_pair(conversation: Conversation, chosen: int) -> str | None:
    if (rejected := conversation.rejected_beside(chosen)) is None:
        return "no_rejected_answer"
    better, worse = (conversation.messages[index] for index in (chosen, rejected))
    if better.is_empty or worse.is_empty:
        return "empty_answer"
    said = [(m.content.strip(), m.reasoning.strip(), m.tool_calls) for m in (better, worse)]
    return "identical_pair" if said[0] == said[1] else None


def _pair(chat: EncodedChat, chosen: int) -> list[Turn | Dropped]:
    if fault := fault_of_pair(chat.conversation, chosen):
        return [Dropped(fault)]
    rejected = chat.conversation.rejected_beside(chosen)
    assert rejected is not None
    better, worse = fit_pair(chat, chosen, rejected)
    if (length := max(better.length, worse.length)) > chat.encoder.config.max_length:
        return [Dropped("too_long", length=length)]
    if len(better.prompt) == 0:
        return [Dropped("empty_prompt")]
    return [better, replace(worse, cut=False)]  # A pair that is cut counts once.


def _prompt(chat: EncodedChat, index: int) -> Turn | Dropped:
    prompt, start = chat.fit_prompt(index)
    if len(prompt) >= chat.encoder.config.max_length:
        return Dropped("too_long", length=len(prompt) + 1)
    if len(prompt) == 0:
        return Dropped("empty_prompt")
    return Turn(index, prompt, np.empty(0, np.int32), len(prompt), cut=start > 0)
