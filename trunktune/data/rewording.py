"""Put today's data to a stored version as it was trained, and read its answers back."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from itertools import islice
from typing import Self

from trunktune.config import PatternConfig
from trunktune.data.cells import BadRecord, cell, find_column, find_path
from trunktune.data.conversation import Conversation, Message, Row, text_hash
from trunktune.data.fields import Fields
from trunktune.data.frames import Frame, frame_of
from trunktune.data.patterns import columns_of, fill, literal_text, readings, scored_part

CONVERSATIONS_TRIED = 2000
_ANY_FORM = ("parsed", "columns", "whole", "cell")


class Unaskable(Exception):
    """The message finishes a sentence that begins with the version's name."""


@dataclass(frozen=True)
class Rewording:
    """From `today`'s patterns to a version's `own`. `renamed` maps its columns to today's.

    Unless both are tables, no pattern says what the version read. `forms` are then those of
    `_forms` in which it may be asked, and `system` takes the place of the data's system text.
    """

    own: PatternConfig
    today: PatternConfig
    renamed: Mapping[str, str] = field(default_factory=dict)
    forms: tuple[str, ...] = _ANY_FORM
    system: str | None = None
    is_unchecked: bool = False

    def fitted(
        self, trained: Collection[str], frame: Frame | None, conversations: Iterable[Conversation]
    ) -> Self:
        """To what is known of the version's training: its prompts' hashes, and their frame."""
        sample = list(islice(conversations, CONVERSATIONS_TRIED))
        fitted, todays_system = self, frame_of(sample).system
        if frame and None not in (frame.system, todays_system) and frame.system != todays_system:
            fitted = replace(self, system=frame.system)
        prompts: dict[str, list[Message]] = {}
        for chat in sample if not (self.own.input and self.today.input) else ():
            if first := chat.first_user_message:
                for form, prompt in self._forms(first, chat).items():
                    prompts.setdefault(form, []).append(prompt)
        hits = {
            form: sum(text_hash(prompt.cells or prompt.content) in trained for prompt in own)
            for form, own in prompts.items()
        }
        if any(hits.values()):
            return replace(fitted, forms=(max(hits, key=hits.__getitem__),))
        texts = {
            form: tuple(prompt.content.strip() for prompt in own) for form, own in prompts.items()
        }
        if frame:
            suiting = (
                form for form, own in prompts.items() if frame.suits([p.content for p in own])
            )
            return replace(fitted, forms=tuple(suiting) if prompts else self.forms)
        is_in_doubt = len(set(texts.values())) > 1 or (
            "cell" in texts and self.own.input and literal_text(self.own.input).strip()
        )
        return replace(fitted, forms=() if is_in_doubt else self.forms, is_unchecked=bool(prompts))

    def lenient(self) -> Self:
        """For a model that a wrong guess can only harm."""
        return replace(self, forms=(*self.forms, *_ANY_FORM), system=None)

    def conversation(self, conversation: Conversation) -> Conversation:
        """Its messages keep their distance from the end."""
        is_table = any(message.cells is not None for message in conversation.messages)
        if self.today.input and (self.own == self.today or not is_table):
            # A chat among a table's rows is trained as it is.
            return self._with_own_system(conversation) if is_table else conversation
        rows = [self._with_former_names(row) for row in conversation.rows]
        renamed, messages = replace(conversation, rows=rows), []
        for message in conversation.messages:
            own, row = message, rows[message.row]
            if message.role == "user":
                own = self._prompt(message, renamed)
            elif message.role == "assistant" and not message.is_empty and not message.tool_calls:
                own = self._table_answer(message, row) if is_table else self._chat_answer(message)
            messages.append(
                replace(message, content=own.content, cells=own.cells, trusted=own.trusted)
            )
        return self._with_own_system(replace(renamed, messages=messages))

    def answer(self, text: str, is_table: bool = True, reference: str = "") -> str:
        """The version's values in today's wording, which so earns and costs it nothing.

        Of several readings, it gets the one that is nearest to the `reference`.
        """
        own, today = (
            scored_part(self.own.output),
            scored_part(self.today.output) if is_table else None,
        )
        if own == today:
            return text
        found = readings(text, own or today or "")
        if today is None:
            return " ".join(found[0].values()) if found else text
        blank = dict.fromkeys(columns_of(today), "")
        if own:
            found = [
                {self._todays_name(name, blank): cells[name] for name in cells} for cells in found
            ]
        found = found or [dict(zip(blank, [text], strict=False))]
        answers = [fill(today, blank | cells, "assistant").content.strip() for cells in found]
        if reference in answers or not answers[1:]:
            return reference if reference in answers else answers[0]
        return max(answers, key=lambda own: SequenceMatcher(None, own, reference).quick_ratio())

    def _prompt(self, message: Message, conversation: Conversation) -> Message:
        if self.own.input and self.today.input:
            try:
                return fill(self.own.input, conversation.rows[message.row], "user")
            except BadRecord:
                raise self._lack_in(conversation.rows[message.row]) from None
        forms = self._forms(message, conversation)
        if not forms:
            raise self._lack_in({})
        if (form := next((name for name in self.forms if name in forms), None)) is None:
            raise Unaskable(
                "was trained on prompts in other words, and nothing shows how to put today's to "
                "it. Keep the data's wording, or move it to prompt.input and prompt.system."
            )
        return forms[form]

    def _forms(self, message: Message, conversation: Conversation) -> dict[str, Message]:
        """What this prompt may have been in the version's training."""
        row, forms = conversation.rows[message.row], {}
        if (pattern := self.own.input) is None:
            forms["whole"] = replace(message, cells=None)
            if message.cells is not None and len(columns_of(self.today.input)) == 1:
                forms["cell"] = Message("user", message.cells)
            fields = Fields({}, PatternConfig())
            if message.cells is not None and fields.column("instruction", list(row)):
                forms["columns"] = Message("user", fields.question(row, Conversation()))
            return forms
        columns = columns_of(pattern)
        if literal_text(pattern).strip() and (found := readings(message.content, pattern)):
            return {"parsed": fill(pattern, found[0], "user")}
        is_one_round = sum(own.role == "user" for own in conversation.messages) == len(
            conversation.rows
        )
        if is_one_round and all(find_path(name, row) for name in columns):
            forms["columns"] = fill(pattern, row, "user")
        elif len(columns) == 1:
            forms["cell"] = fill(pattern, {columns[0]: message.content}, "user")
        return forms

    def _lack_in(self, row: Row) -> Unaskable:
        columns = columns_of(self.own.input)
        name = next((own for own in columns if not find_path(own, row)), columns[0])
        return Unaskable(
            f"reads the column '{name}', which today's data lacks. If it has a new name, set "
            f"data.renamed: {{{name}: NEW_NAME}}."
        )

    def _table_answer(self, message: Message, row: Row) -> Message:
        if self.own.output is None:
            return Message("assistant", message.cells or message.content)
        wanted, columns = (columns_of(scored_part(own.output)) for own in (self.today, self.own))
        written = {self._todays_name(name, wanted) for name in columns}
        if unlearnt := [name for name in wanted if name not in written]:
            raise Unaskable(
                f"was trained to write {columns}, and not the column '{unlearnt[0]}'. If that is "
                "one of them under a new name, say so in data.renamed."
            )
        if message.rejected:
            row = row | dict.fromkeys(columns[:1], message.cells or message.content)
        blank = {name: "" for name in columns_of(self.own.output) if not find_path(name, row)}
        return fill(self.own.output, row | blank, "assistant")

    def _chat_answer(self, message: Message) -> Message:
        pattern = scored_part(self.own.output)
        if pattern is None or readings(message.content, pattern):
            return message
        if len(columns := columns_of(pattern)) != 1:
            raise Unaskable(f"was trained to write {columns}, which these answers do not hold.")
        return fill(pattern, {columns[0]: message.content}, "assistant")

    def _with_own_system(self, conversation: Conversation) -> Conversation:
        """An empty one leaves the template's own to apply."""
        if self.system is None:
            return conversation
        messages = [Message("system", self.system)] if self.system else []
        had, has = int(conversation.messages[0].role == "system"), len(messages)
        for message in conversation.messages[had:]:
            parent = (-1 if message.parent is None else message.parent) + has - had
            messages.append(replace(message, parent=parent if parent >= 0 else None))
        return replace(conversation, messages=messages)

    def _todays_name(self, name: str, columns: Collection[str]) -> str:
        """A column may have been renamed more than once."""
        for _ in self.renamed:
            if (former := find_column(name, self.renamed)) is None:
                break
            if find_column(name := self.renamed[former], columns):
                break
        return find_column(name, columns) or name

    def _with_former_names(self, row: Row) -> Row:
        names = {former: self._todays_name(former, row) for former in self.renamed}
        return row | {old: cell(row, new) for old, new in names.items() if find_path(new, row)}
