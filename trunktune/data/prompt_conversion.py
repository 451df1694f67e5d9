"""Convert current data to a stored version's prompt format, and that version's answers back."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from itertools import islice
from typing import Literal, Self, get_args

from trunktune.config import PatternConfig
from trunktune.data.boilerplate import PromptBoilerplate, find_boilerplate
from trunktune.data.cells import BadRecord, find_column, find_path, get_cell
from trunktune.data.conversation import Conversation, Message, Row, text_hash
from trunktune.data.fields import Fields
from trunktune.data.patterns import columns_of, fill_pattern, literal_text, parse_cells, scored_part

MAX_SAMPLE_SIZE = 2000

Strategy = Literal["parsed", "columns", "whole", "cell"]
"""A way to rebuild the prompt that a stored version was trained on, in order of preference.

- `parsed`: the current prompt already fits the version's pattern, and is parsed into its cells.
- `columns`: the prompt is built from the record's columns.
- `whole`: the current prompt is used as it is.
- `cell`: a chat's message stands for a table's only cell, or the other way round.
"""
_ALL_STRATEGIES: tuple[Strategy, ...] = get_args(Strategy)


class ConversionError(Exception):
    """The data cannot be put in a version's format. The message follows the version's name."""


@dataclass(frozen=True)
class PromptFormatConverter:
    """Converts between a stored version's patterns (`stored`) and the current ones (`current`).

    Unless both read tables, no pattern says what the version's prompts looked like. They are
    then rebuilt with the first strategy in `strategies` that applies.
    """

    stored: PatternConfig
    current: PatternConfig
    renamed: Mapping[str, str] = field(default_factory=dict)
    """Maps the version's column names to the current ones."""
    strategies: tuple[Strategy, ...] = _ALL_STRATEGIES
    system: str | None = None
    """If not None, this replaces the data's system text."""
    is_unchecked: bool = False
    """Whether `strategies` is a guess, because the version stored nothing to check it against."""

    def fitted_to_training(
        self,
        trained_hashes: Collection[str],
        boilerplate: PromptBoilerplate | None,
        conversations: Iterable[Conversation],
    ) -> Self:
        """Return a copy with the system text and strategies that fit the version's training.

        The evidence is the hashes of its training prompts, and failing that their boilerplate.
        """
        sample = list(islice(conversations, MAX_SAMPLE_SIZE))
        converter = self
        if boilerplate and boilerplate.system is not None:
            current_system = find_boilerplate(sample).system
            if current_system is not None and current_system != boilerplate.system:
                converter = replace(self, system=boilerplate.system)

        candidates = self._first_prompts_by_strategy(sample)
        if not candidates:
            return converter

        hits = {}
        for strategy, prompts in candidates.items():
            hashes = (text_hash(prompt.cells or prompt.content) for prompt in prompts)
            hits[strategy] = sum(prompt_hash in trained_hashes for prompt_hash in hashes)
        if any(hits.values()):
            return replace(converter, strategies=(max(hits, key=hits.__getitem__),))

        if boilerplate:
            matching = tuple(
                strategy
                for strategy, prompts in candidates.items()
                if boilerplate.matches([prompt.content for prompt in prompts])
            )
            return replace(converter, strategies=matching)

        # Older releases stored no boilerplate.
        strategies = () if self._is_ambiguous(candidates) else self.strategies
        return replace(converter, strategies=strategies, is_unchecked=True)

    def lenient(self) -> Self:
        """Return a copy that accepts any strategy, for a model that a wrong guess can only harm."""
        return replace(self, strategies=(*self.strategies, *_ALL_STRATEGIES), system=None)

    def convert_conversation(self, conversation: Conversation) -> Conversation:
        """Return the conversation in the version's format.

        A system message may be added or removed, so messages keep their index from the end.
        """
        is_table = conversation.is_from_table
        if self.current.input and not is_table:
            return conversation  # A chat among a table's rows is trained as it is.
        if self.current.input and self.stored == self.current:
            return self._replace_system_text(conversation)

        rows = [self._with_old_column_names(row) for row in conversation.rows]
        conversation = replace(conversation, rows=rows)
        messages = []
        for message in conversation.messages:
            new = message
            if message.role == "user":
                new = self._convert_prompt(message, conversation)
            elif message.role == "assistant" and not message.is_empty and not message.tool_calls:
                if is_table:
                    new = self._convert_table_reference(message, rows[message.row])
                else:
                    new = self._convert_chat_reference(message)
            messages.append(
                replace(message, content=new.content, cells=new.cells, trusted=new.trusted)
            )
        return self._replace_system_text(replace(conversation, messages=messages))

    def convert_answer(self, text: str, is_table: bool = True, reference: str = "") -> str:
        """Put the values of the version's answer into the current output pattern.

        The pattern's literal text then neither earns nor costs the version anything. If the
        answer can be parsed in several ways, the one nearest to `reference` is taken.
        """
        stored_pattern = scored_part(self.stored.output)
        current_pattern = scored_part(self.current.output) if is_table else None
        if stored_pattern == current_pattern:
            return text
        parses = parse_cells(text, stored_pattern or current_pattern or "")
        if current_pattern is None:
            return " ".join(parses[0].values()) if parses else text

        columns = columns_of(current_pattern)
        if not parses:
            parses = [dict.fromkeys(columns[:1], text)]
        elif stored_pattern:
            parses = [self._with_current_column_names(cells, columns) for cells in parses]
        blank = dict.fromkeys(columns, "")
        answers = [
            fill_pattern(current_pattern, blank | cells, "assistant").content.strip()
            for cells in parses
        ]
        if reference in answers:
            return reference
        if len(answers) == 1:
            return answers[0]
        return max(answers, key=lambda text: SequenceMatcher(None, text, reference).quick_ratio())

    def _first_prompts_by_strategy(
        self, conversations: list[Conversation]
    ) -> dict[Strategy, list[Message]]:
        if self.stored.input and self.current.input:
            return {}  # Between two tables, the version's pattern says how to build the prompt.
        prompts: dict[Strategy, list[Message]] = {}
        for conversation in conversations:
            if first := conversation.first_user_message:
                for strategy, prompt in self._candidate_prompts(first, conversation).items():
                    prompts.setdefault(strategy, []).append(prompt)
        return prompts

    def _is_ambiguous(self, candidates: dict[Strategy, list[Message]]) -> bool:
        """Return whether the strategies disagree, or would add text that may be there already."""
        texts = {tuple(prompt.content.strip() for prompt in group) for group in candidates.values()}
        if len(texts) > 1:
            return True
        return "cell" in candidates and bool(literal_text(self.stored.input).strip())

    def _candidate_prompts(
        self, message: Message, conversation: Conversation
    ) -> dict[Strategy, Message]:
        """Return the prompt that each applicable strategy makes of this user message."""
        row = conversation.rows[message.row]
        pattern = self.stored.input
        if pattern is None:
            candidates: dict[Strategy, Message] = {"whole": replace(message, cells=None)}
            if message.cells is not None:
                if len(columns_of(self.current.input)) == 1:
                    candidates["cell"] = Message("user", message.cells)
                fields = Fields({}, PatternConfig())
                if fields.column("instruction", list(row)):
                    candidates["columns"] = Message("user", fields.question(row, Conversation()))
            return candidates

        if literal_text(pattern).strip() and (parses := parse_cells(message.content, pattern)):
            return {"parsed": fill_pattern(pattern, parses[0], "user")}
        columns = columns_of(pattern)
        user_messages = sum(other.role == "user" for other in conversation.messages)
        has_one_round_per_row = user_messages == len(conversation.rows)
        if has_one_round_per_row and all(find_path(name, row) for name in columns):
            return {"columns": fill_pattern(pattern, row, "user")}
        if len(columns) == 1:
            return {"cell": fill_pattern(pattern, {columns[0]: message.content}, "user")}
        return {}

    def _convert_prompt(self, message: Message, conversation: Conversation) -> Message:
        if self.stored.input and self.current.input:
            row = conversation.rows[message.row]
            try:
                return fill_pattern(self.stored.input, row, "user")
            except BadRecord:
                raise self._missing_column_error(row) from None
        candidates = self._candidate_prompts(message, conversation)
        if not candidates:
            raise self._missing_column_error({})
        for strategy in self.strategies:
            if strategy in candidates:
                return candidates[strategy]
        raise ConversionError(
            "was trained on prompts written in other words, and nothing shows how to convert the "
            "current prompts to that format. Keep the data's prompt format as it was, or move its "
            "fixed text to prompt.input and prompt.system."
        )

    def _missing_column_error(self, row: Row) -> ConversionError:
        columns = columns_of(self.stored.input)
        missing = next((name for name in columns if not find_path(name, row)), columns[0])
        return ConversionError(
            f"reads the column '{missing}', which the current data does not have. If the column "
            f"was renamed, set data.renamed: {{{missing}: NEW_NAME}}."
        )

    def _convert_table_reference(self, message: Message, row: Row) -> Message:
        value = message.cells or message.content
        pattern = self.stored.output
        if pattern is None:
            return Message("assistant", value)
        current_columns = columns_of(scored_part(self.current.output))
        stored_columns = columns_of(scored_part(pattern))
        trained = {self._current_column_name(name, current_columns) for name in stored_columns}
        if untrained := [name for name in current_columns if name not in trained]:
            raise ConversionError(
                f"was trained to write the columns {list(stored_columns)}, and not the column "
                f"'{untrained[0]}'. If one of them was renamed to it, say so in data.renamed."
            )
        if message.rejected and stored_columns:
            row = row | {stored_columns[0]: value}
        blank = {name: "" for name in columns_of(pattern) if not find_path(name, row)}
        return fill_pattern(pattern, row | blank, "assistant")

    def _convert_chat_reference(self, message: Message) -> Message:
        pattern = scored_part(self.stored.output)
        if pattern is None or parse_cells(message.content, pattern):
            return message
        columns = columns_of(pattern)
        if len(columns) != 1:
            raise ConversionError(
                f"was trained to write the columns {list(columns)}, which the current answers "
                "do not contain."
            )
        return fill_pattern(pattern, {columns[0]: message.content}, "assistant")

    def _replace_system_text(self, conversation: Conversation) -> Conversation:
        if self.system is None:
            return conversation
        # An empty text makes no message, so that the chat template's default applies.
        messages = [Message("system", self.system)] if self.system else []
        removed = 1 if conversation.messages[0].role == "system" else 0
        shift = len(messages) - removed
        for message in conversation.messages[removed:]:
            parent = (-1 if message.parent is None else message.parent) + shift
            messages.append(replace(message, parent=parent if parent >= 0 else None))
        return replace(conversation, messages=messages)

    def _current_column_name(self, name: str, columns: Collection[str]) -> str:
        """Follow `renamed` until it reaches one of `columns`, as a name may have changed twice."""
        for _ in range(len(self.renamed)):
            old_name = find_column(name, self.renamed)
            if old_name is None:
                break
            name = self.renamed[old_name]
            if find_column(name, columns):
                break
        return find_column(name, columns) or name

    def _with_current_column_names(self, cells: Row, columns: Collection[str]) -> Row:
        return {self._current_column_name(name, columns): value for name, value in cells.items()}

    def _with_old_column_names(self, row: Row) -> Row:
        """Return the row with each renamed column also under the name that the version knows."""
        extended = dict(row)
        for old_name in self.renamed:
            current_name = self._current_column_name(old_name, row)
            if find_path(current_name, row):
                extended[old_name] = get_cell(row, current_name)
        return extended
