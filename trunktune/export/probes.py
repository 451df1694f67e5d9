"""Choose the prompts on which an export is checked."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from trunktune.data.conversation import Conversation
from trunktune.data.prompts import Prompts
from trunktune.data.questions import Question, final_questions
from trunktune.export.serving_rules import ServingRules
from trunktune.prompts.prompter import Prompter
from trunktune.tree.merge import Ids

RAW_TEXT_PROMPT_TOKENS = 16
MAX_PROBES_PER_SPLIT = 200
_OTHER_SYSTEM_MESSAGE = {"role": "system", "content": "This text was never trained."}

Chat = list[dict[str, Any]]


@dataclass(frozen=True)
class Probe:
    """A prompt to try on an export.

    It has `messages`, `tools` and a `question` only if the chat template alone gives its `ids`.
    That rules out raw text, a truncated prompt, and a prompt in which a control token was typed.
    """

    ids: Ids
    messages: Chat = field(default_factory=list)
    tools: list[dict[str, Any]] = field(default_factory=list)
    question: Question | None = None

    def wordings(self, messages: Chat, rules: ServingRules) -> list[Chat]:
        """Return its messages in each way that a caller may send them for the same prompt."""
        assert self.question
        conversation = self.question.conversation
        history = [
            conversation.messages[index] for index in conversation.history(self.question.index)
        ]
        wordings = [messages]
        if rules.around_cell:
            bare = [dict(message) for message in messages]
            for sent, message in zip(bare, history, strict=True):
                cell = message.cells
                if message.role == "user" and cell and not rules.looks_formatted(cell):
                    sent["content"] = cell
            wordings.append(bare)
        if rules.ignores_system:
            others = [message for message in messages if message["role"] != "system"]
            wordings.append([_OTHER_SYSTEM_MESSAGE, *others])
        return wordings


def find_probes(prompts: Prompts, prompter: Prompter) -> Iterator[Probe]:
    """Yield the test split's probes first, and in each split those that also test the template."""
    for split in ("test", "train", "validation"):
        # The records of `data.mix` are of another task, for which the template is not made.
        conversations = prompts.main_conversations(split)
        probes = (_probe(conversation, prompter) for conversation in conversations)
        without_messages = []
        for probe in islice(filter(None, probes), MAX_PROBES_PER_SPLIT):
            if probe.messages:
                yield probe
            else:
                without_messages.append(probe)
        yield from without_messages


def _probe(conversation: Conversation, prompter: Prompter) -> Probe | None:
    """Return a probe for the conversation's first final question whose prompt is not empty."""
    for question in final_questions(conversation):
        ids = _prompt_ids(question, prompter)
        if len(ids) >= prompter.context:
            return Probe(ids[-(prompter.context // 2) :])
        if len(ids) == 0:
            continue
        chat = prompter.encoder.chat(conversation)
        history = conversation.history(question.index)
        if question.is_raw_text or not chat.is_verbatim(history, ids):
            return Probe(ids)
        messages = [chat.messages[index] for index in history]
        return Probe(ids, messages, chat.tools, question)
    return None


def _prompt_ids(question: Question, prompter: Prompter) -> Ids:
    """Return the prompt's token ids. Raw text has no prompt, so its first tokens serve as one."""
    if question.is_raw_text and (windows := prompter.examples(question)):
        return windows[0].ids[:RAW_TEXT_PROMPT_TOKENS]
    return prompter.prompt(question)
