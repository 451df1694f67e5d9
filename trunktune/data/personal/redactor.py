"""Replace personal data with placeholders in texts, cells and conversations."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from importlib.util import find_spec
from itertools import chain
from typing import Any

from trunktune.config import PersonalKind
from trunktune.data.cells import BrokenCell, try_parse_structure
from trunktune.data.conversation import Conversation, Message
from trunktune.data.personal.digits import DASHES, SPACES
from trunktune.data.personal.kinds import KINDS, Kind
from trunktune.errors import UserError

NOT_FOUND = "Names and postal addresses are not found, and stay as they are."
MAX_PASSES = 4
MAX_NUMBER_CELL_CHARACTERS = 64

_PACKAGES = {"phonenumbers": "phonenumbers", "stdnum": "python-stdnum"}
_MAY_HOLD_ANY = re.compile(r"[@＠]|%40|\\u0040|\d(?:\D{0,3}+\d){5}|[A-Za-z]{2} ?\d\d")
_NUMBER_CELL = re.compile(r"[\W\d]+")
_WHOLE_NUMBER_AS_FLOAT = re.compile(r"(\d{7,})\.0+")
_WORD_IN_NAME = re.compile(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+")
_KEYS_THAT_SAY_NOTHING = ("number", "value")
# A string, a number or a comment, in JSON or Python's notation. Group 2 is the colon after a key.
_LITERAL = re.compile(
    r"""("(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|[-+\d][\w.+-]*+|#[^\n]*+)(\s*+:)?""", re.DOTALL
)
_BEFORE_JSON_VALUE = re.compile(r'":\s?\Z')
_AFTER_JSON_VALUE = re.compile(r"\s{0,80}[,}]")
# A message may quote just the start of a cell, in which no validator knows a value.
_CUT_EMAIL = re.compile(r"(?<![\w.+-])[\w.+-]++@[\w.-]*")
_CUT_NUMBER = re.compile(rf"(?<![\d-])(?!\d{{4}}-\d\d-\d\d)\d(?:[{SPACES}{DASHES}]?\d){{8,}}+")


@dataclass(frozen=True)
class Redactor:
    """Replaces the values of some kinds. Without kinds it is false, and changes nothing.

    A second redaction changes nothing either, so a log that was redacted can be trained on.
    """

    kinds: tuple[PersonalKind, ...] = ()

    @classmethod
    def of(cls, *kinds: Iterable[PersonalKind]) -> "Redactor":
        """Return the redactor for all the kinds in these lists."""
        wanted = set(chain(*kinds))
        if wanted:
            _check_packages()
        return cls(tuple(kind for kind in KINDS if kind in wanted))

    def __bool__(self) -> bool:
        return bool(self.kinds)

    def without(self, kinds: Iterable[PersonalKind]) -> "Redactor":
        return Redactor.of(set(self.kinds).difference(kinds))

    def value(self, value: Any, column: str = "") -> Any:
        """Redact a row or a cell at any depth. A number that is replaced becomes text."""
        if not self:
            return value
        if isinstance(value, BrokenCell):
            return BrokenCell.of(self.text(value, column), value.problem)
        if isinstance(value, str):
            return self.text(value, column)
        if isinstance(value, dict):
            return {
                self.value(key): self.value(item, column if key in _KEYS_THAT_SAY_NOTHING else key)
                for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            return [self.value(item, column) for item in value]
        if type(value) is int or (isinstance(value, float) and value.is_integer()):
            digits = str(int(value))
            redacted = self.text(digits, column)
            return value if redacted == digits else redacted
        return value

    def text(self, text: str, column: str = "") -> str:
        """Redact a text. If it is JSON or a Python literal, it remains one."""
        if not (self and _MAY_HOLD_ANY.search(text)):
            return text
        if isinstance(try_parse_structure(text), list | dict):
            return self._structure(text, column)
        if len(text) > MAX_NUMBER_CELL_CHARACTERS or not _NUMBER_CELL.fullmatch(text):
            return self._prose(text, "")
        as_float = _WHOLE_NUMBER_AS_FLOAT.fullmatch(text)
        number = as_float[1] if as_float else text
        redacted = self._prose(number, _words_in(str(column)))
        return text if redacted == number else redacted

    def error_text(self, text: str) -> str:
        """Redact a message that may quote a cell, and hide what could be the start of a value."""
        text = self.text(text)
        if "email" in self.kinds:
            text = _CUT_EMAIL.sub(KINDS["email"].placeholder, text)
        return _CUT_NUMBER.sub("…", text) if set(self.kinds) - {"email"} else text

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Redact the message of a `UserError`, and keep its causes out of any traceback."""
        try:
            yield
        except UserError as error:
            if not self:
                raise
            raise UserError(self.text(str(error))) from None

    def prompts_in(self, conversation: Conversation) -> Conversation:
        """Redact what a model reads of a conversation, unless its rows were redacted before."""
        remaining = self.without(conversation.redacted)
        if not remaining:
            return conversation
        rewritten = rewrite_prompts(conversation, remaining.value)
        return replace(rewritten, redacted=[*conversation.redacted, *remaining.kinds])

    def _prose(self, text: str, column: str) -> str:
        # Replacing one value can set free another that was joined to it.
        for _ in range(MAX_PASSES):
            earlier = text
            for kind in self.kinds:
                text = _replace_kind(text, KINDS[kind], column)
            if text == earlier:
                break
        return text

    def _structure(self, text: str, column: str) -> str:
        """Redact each string and number where it stands, so that the rest keeps its spelling."""

        def redact_literal(match: re.Match[str]) -> str:
            nonlocal column
            literal, colon = match.group(1, 2)
            if not colon:
                return self._literal(literal, column)
            if literal[1:-1] not in _KEYS_THAT_SAY_NOTHING:
                column = literal
            return self._literal(literal, "") + colon

        return _LITERAL.sub(redact_literal, text)

    def _literal(self, literal: str, column: str) -> str:
        with suppress(ValueError):
            value = json.loads(literal)
            redacted = self.value(value, column)
            if redacted == value:
                return literal
            return json.dumps(redacted, ensure_ascii=literal.isascii())
        if literal[0] in "'\"":
            return literal[0] + self.text(literal[1:-1], column) + literal[0]
        redacted = self._prose(literal, "")
        return redacted if literal[0] == "#" or redacted == literal else f'"{redacted}"'


def _check_packages() -> None:
    if missing := _missing_packages():
        raise UserError(f"data.redact needs more packages. Run `pip install {missing}`.")


@lru_cache(maxsize=1)
def _missing_packages() -> str:
    return " ".join(package for module, package in _PACKAGES.items() if not find_spec(module))


@lru_cache(maxsize=256)
def _words_in(column: str) -> str:
    """Return `phone number` for `phoneNumber` or `PHONE_NUMBER`."""
    return " ".join(_WORD_IN_NAME.findall(column)).lower()


def _replace_kind(text: str, kind: Kind, column: str) -> str:
    pieces = []
    done = 0
    for start, end in kind.find(text, column):
        # A number in JSON that stands amid other text, as a tool call may, needs quotes.
        is_json_number = (
            text[start:end].isdecimal()
            and _BEFORE_JSON_VALUE.search(text, max(start - 3, 0), start)
            and _AFTER_JSON_VALUE.match(text, end)
        )
        quote = '"' if is_json_number else ""
        pieces += [text[done:start], quote, kind.placeholder, quote]
        done = end
    return "".join(pieces) + text[done:]


def placeholders_in(value: Any) -> set[PersonalKind]:
    """Return the kinds whose placeholders a text, or a structure of texts, holds."""
    text = str(value)
    return {name for name, kind in KINDS.items() if kind.placeholder in text}


def describe_kinds(kinds: Iterable[PersonalKind], conjunction: str = "and") -> str:
    """Return a phrase such as "e-mail addresses and IBANs"."""
    wanted = set(kinds)
    *others, last = [kind.plural for name, kind in KINDS.items() if name in wanted]
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def with_stand_ins(conversation: Conversation, kinds: Iterable[PersonalKind]) -> Conversation:
    """Put a made-up value in the place of each placeholder of these kinds that a model reads."""
    replaced = [KINDS[kind] for kind in kinds]

    def fill(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: fill(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(fill, value))
        if isinstance(value, str):
            for kind in replaced:
                value = value.replace(kind.placeholder, kind.stand_in)
        return value

    return rewrite_prompts(conversation, fill) if replaced else conversation


def rewrite_prompts(conversation: Conversation, rewrite: Callable[[Any], Any]) -> Conversation:
    """Rewrite the tools and every message, except for the answers that nothing follows."""
    parents = {message.parent for message in conversation.messages}
    messages = [
        _rewrite_message(message, rewrite)
        if index in parents or message.role != "assistant"
        else message
        for index, message in enumerate(conversation.messages)
    ]
    return replace(conversation, messages=messages, tools=rewrite(conversation.tools))


def _rewrite_message(message: Message, rewrite: Callable[[Any], Any]) -> Message:
    """The config's own text stays as it is, as it did in training."""
    content = ""
    trusted = []
    done = 0
    for start, end in message.trusted:
        content += rewrite(message.content[done:start])
        trusted.append((len(content), len(content) + end - start))
        content += message.content[start:end]
        done = end
    return replace(
        message,
        content=content + rewrite(message.content[done:]),
        trusted=trusted,
        cells=message.cells and rewrite(message.cells),
        reasoning=rewrite(message.reasoning),
        tool_calls=rewrite(message.tool_calls),
        name=rewrite(message.name),
    )
