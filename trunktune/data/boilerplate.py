"""Find the fixed text that all prompts of a data set share, such as an instruction."""

import re
from collections.abc import Iterable, Sequence
from os.path import commonprefix

from trunktune.artifacts import Stored
from trunktune.data.conversation import Conversation
from trunktune.data.unspaced_scripts import space_out_characters

MAX_CHARACTERS = 500
MIN_WORDS = 2
"""A single shared word, such as `Item`, may well be part of the question."""
MIN_MATCHING_FRACTION = 0.1


class PromptBoilerplate(Stored):
    """The text with which every first user message begins and ends, and the shared system text.

    `system` is None if the system text varies, or is more than a chat's first message. Manifests
    store this in their `frame` field.
    """

    opening: str = ""
    closing: str = ""
    system: str | None = None
    is_chat: bool = False
    """Whether no prompt is known to come from `prompt.input`, which may be only for `data.mix`."""
    is_single_turn: bool = False
    """Whether every prompt is known to be one user message, without a history or tools."""

    def strip_from(self, text: str) -> str:
        """Remove the boilerplate from a prompt, without splitting a word at its edge."""
        opening = re.sub(r"\w+$", "", self.opening)
        closing = re.sub(r"^\w+", "", self.closing)
        return text.removeprefix(opening).removesuffix(closing).strip()

    def matches(self, prompts: Sequence[str]) -> bool:
        """Return whether some prompts have this boilerplate, and they share no further text."""
        if not _opening_matches(self.opening, prompts):
            return False
        return _opening_matches(self.closing[::-1], [prompt[::-1] for prompt in prompts])


class BoilerplateFinder:
    """Narrows the boilerplate down one conversation at a time, so the data can be streamed."""

    def __init__(self) -> None:
        self._opening = ""
        self._closing = ""
        self._system: str | None = None
        self._has_seen_prompt = False
        self._has_cells = False
        self._has_turns = False

    def add(self, conversation: Conversation) -> None:
        prompt = conversation.first_user_message
        if prompt is not None:
            text = prompt.content
            # No opening system text could stand in for one that comes later in a chat.
            has_later_system = any(each.role == "system" for each in conversation.messages[1:])
            system = None if has_later_system else conversation.system_text
            self._narrow(text[:MAX_CHARACTERS], text[-MAX_CHARACTERS:], system)
            self._has_cells |= prompt.cells is not None
            asked = sum(message.role in ("user", "tool") for message in conversation.messages)
            self._has_turns |= asked > 1 or bool(conversation.tools)

    def merge(self, other: "BoilerplateFinder") -> None:
        """Add all the conversations that another finder has seen."""
        if other._has_seen_prompt:
            self._narrow(other._opening, other._closing, other._system)
            self._has_cells |= other._has_cells
            self._has_turns |= other._has_turns

    def _narrow(self, opening: str, closing: str, system: str | None) -> None:
        if not self._has_seen_prompt:
            self._has_seen_prompt = True
            self._opening = opening
            self._closing = closing
            self._system = system
            return
        if not opening.startswith(self._opening):
            self._opening = _common_prefix([self._opening, opening])
        if not closing.endswith(self._closing):
            self._closing = _common_prefix([self._closing[::-1], closing[::-1]])[::-1]
        if system != self._system:
            self._system = None

    def result(self) -> PromptBoilerplate:
        return PromptBoilerplate(
            opening=self._opening,
            closing=self._closing,
            system=self._system,
            is_chat=self._has_seen_prompt and not self._has_cells,
            is_single_turn=self._has_seen_prompt and not self._has_turns,
        )


def find_boilerplate(conversations: Iterable[Conversation]) -> PromptBoilerplate:
    finder = BoilerplateFinder()
    for conversation in conversations:
        finder.add(conversation)
    return finder.result()


def _opening_matches(opening: str, prompts: Sequence[str]) -> bool:
    shared = _common_prefix([prompt[:MAX_CHARACTERS] for prompt in prompts])
    overlap = len(_common_prefix([opening, shared]))
    if not _is_negligible(shared[overlap:]):
        return False
    matching = sum(prompt.startswith(opening) for prompt in prompts)
    return matching >= MIN_MATCHING_FRACTION * len(prompts) or _is_negligible(opening[overlap:])


def _is_negligible(text: str) -> bool:
    """Return whether the text has too few words to matter. Punctuation counts, digits do not."""
    return len(re.findall(r"[^\W\d]+|[^\w\s]", space_out_characters(text))) < MIN_WORDS


def _common_prefix(texts: list[str]) -> str:
    return commonprefix(texts)  # noqa: RUF071
