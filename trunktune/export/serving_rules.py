"""The rules by which a caller's messages become the prompt that a model was trained on."""

from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Self

from trunktune.config import SPLITS
from trunktune.data.boilerplate import PromptBoilerplate, find_boilerplate
from trunktune.data.conversation import split_reasoning
from trunktune.data.patterns import fill_pattern, literal_text, only_column
from trunktune.data.prompts import Prompts
from trunktune.models.stored import ModelManifest
from trunktune.prompts.prompt_format import PromptFormat

CHATS_SEARCHED_FOR_REASONING = 1000


@dataclass(frozen=True)
class ServingRules:
    """What `serve` and an export's template do to a caller's messages.

    `pattern` is a table's `prompt.input`. `around_cell` has its texts before, between and after
    the places of its one column, unless there are none, or the caller must fill several columns.
    `data_system` is the system text of every record, which takes the place of an ignored one.
    `needs_system` says that the system text differs by record, so that the caller must send it.
    `data_reasons` says that the model was trained on answers with reasoning.
    """

    pattern: str | None = None
    around_cell: tuple[str, ...] = ()
    ignores_system: bool = False
    data_system: str | None = None
    needs_system: bool = False
    data_reasons: bool = False

    @classmethod
    def of(cls, format: PromptFormat, prompts: Prompts) -> Self:
        """Return the rules from the data itself, of which an older release stored too little."""
        rules = cls()
        if format.patterns.input or format.form:
            shared = find_boilerplate(chain.from_iterable(map(prompts.main_conversations, SPLITS)))
            rules = cls._for_requests(format.patterns.input, format.form is not None, shared)
        return replace(rules, data_reasons=format.form is None and _has_reasoning(prompts))

    @classmethod
    def of_stored(cls, manifest: ModelManifest) -> Self:
        """Return the rules for requests from what a model stored about its training data."""
        pattern = manifest.patterns.input
        shared = manifest.frame
        if shared is None:  # An older release stored it. A table's system text is a named column.
            has_no_system = bool(pattern) and "system" not in manifest.columns
            shared = PromptBoilerplate(system="" if has_no_system else None)
        return cls._for_requests(pattern, manifest.form is not None, shared)

    @classmethod
    def _for_requests(cls, pattern: str | None, has_form: bool, shared: PromptBoilerplate) -> Self:
        if shared.is_chat:  # `prompt.input` is then only for `data.mix`.
            pattern = None
        if not pattern and not has_form:
            return cls()
        rules = cls(pattern, _around_cell(pattern))
        if shared.system is None:
            return replace(rules, needs_system=True)
        return replace(rules, ignores_system=True, data_system=shared.system or None)

    @property
    def added_texts(self) -> list[tuple[str, str]]:
        """Each start and end by which a message shows that its caller has added `prompt.input`."""
        if not self.around_cell:
            return []
        start, *between, end = self.around_cell
        forms = [(start, end)]
        # Callers trim their messages. Punctuation alone could as well be the cell's own.
        if any(map(str.isalnum, "".join([start, *between, end]))):
            forms += [(start, end.rstrip()), (start.lstrip(), end.rstrip())]
        return list(dict.fromkeys(forms))

    def looks_formatted(self, cell: str) -> bool:
        """Return whether the template could take the cell for a message with `prompt.input`."""
        return any(cell.startswith(start) and cell.endswith(end) for start, end in self.added_texts)

    def cell_in(self, message: str) -> str:
        """Return a user's message without the text of `prompt.input`, as the template does."""
        between = self.around_cell[1] if len(self.around_cell) > 2 else ""
        for start, end in self.added_texts:
            is_wrapped = message.startswith(start) and message[len(start) :].endswith(end)
            if is_wrapped and between in message:
                cell = message[len(start) : len(message) - len(end)]
                return cell.partition(between)[0] if between else cell
        return message


def _around_cell(pattern: str | None) -> tuple[str, ...]:
    if pattern and (column := only_column(pattern)) and literal_text(pattern):
        return tuple(fill_pattern(pattern, {column: "\0"}, "user").content.split("\0"))
    return ()


def _has_reasoning(prompts: Prompts) -> bool:
    conversations = islice(prompts.main_conversations("train"), CHATS_SEARCHED_FOR_REASONING)
    return any(
        message.reasoning or split_reasoning(message.content)[0]
        for conversation in conversations
        for message in conversation.messages
        if message.role == "assistant"
    )
