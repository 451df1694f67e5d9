"""Learn how a template writes tool calls by rendering known ones, and read calls in that notation.

Notations differ only in the text between a call's name, its keys and its values, and in how a value
is spelt. Arguments are either one JSON object, or a list of keys and values.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os.path import commonprefix
from typing import Any

from trunktune.data.tool_calls import HERMES_TAG, Call, split_hermes_calls
from trunktune.prompts.argument_values import read_literal, read_untyped
from trunktune.prompts.markers import (
    ANSWER,
    TAG,
    Markers,
    before_stop,
    render_prompt,
    render_turn,
    shared_start,
)
from trunktune.prompts.rendering import Renderer, Tools
from trunktune.prompts.template_fixes import PROBE_ANSWER, PROBE_TOOL_CALL, PROBE_TOOLS

_NAME = PROBE_TOOL_CALL["function"]["name"]
_TEXTS = {"probe_key_a": "probe-value-a", "probe_key_b": "probe-value-b"}
_NUMBERS = {"probe_key_a": 7777701, "probe_key_b": 7777702}
_NEEDS_ESCAPES = "probe\\'\"\nvalue"
_NAME_PATTERN = r"[\w.\-/:]+"
_KEY_PATTERN = r"[\w$@][\w$@.\-\[\] ]*?"


@dataclass(frozen=True)
class _Gaps:
    """The text between the parts of a call that has two arguments."""

    after_name: str
    after_key: str
    between_arguments: str
    after_arguments: str


class CallNotation:
    """One template's notation for tool calls. `find_call_notation` makes it.

    `content_start` and `content_end` stand around the text of a turn that also has calls, and
    `turn_end` after both. `is_parallel` says that a turn may have several calls.
    """

    def __init__(self, probe: "_Probe", texts: _Gaps, numbers: _Gaps) -> None:
        alone = probe.turn([_NUMBERS])
        beside = probe.turn([_NUMBERS], ANSWER)
        opening, *repeats, _ = alone.split(_NAME)
        before_content, content, after_content = beside.partition(ANSWER)
        self.content_start = self.content_end = self.turn_end = ""
        if content and _NAME in after_content:
            between = after_content.partition(_NAME)[0]
            opening = commonprefix([opening[::-1], between[::-1]])[::-1]  # noqa: RUF071
            self.content_start, self.content_end = before_content, between.removesuffix(opening)
        elif content:
            self.turn_end = after_content
        self._is_tagged = bool(TAG.search(alone))
        self._call_tags = set(TAG.findall(alone)) - set(TAG.findall(probe.turn([], ANSWER)))
        self._opening = re.compile(_loosely(opening))
        # Some notations write the name twice.
        again = "".join(_loosely(text) + "(?P=name)" for text in repeats)
        self._name = re.compile(f"(?P<name>{_NAME_PATTERN}){again}")

        self._is_json = numbers.after_name.endswith('{"')
        self._is_hermes = self._is_json and opening.lstrip().startswith(HERMES_TAG)
        last_value = str(_NUMBERS["probe_key_b"])
        to_next = probe.turn([_NUMBERS, {}]).partition(last_value)[2]
        self.is_parallel = _NAME in to_next
        after_empty = probe.turn([{}]).rpartition(_NAME)[2]
        empty_to_next = probe.turn([{}, {}]).split(_NAME)[len(repeats) + 1 :] or [""]
        self._closing = self._closing_pattern(numbers.after_arguments, to_next.partition(_NAME)[0])
        self._without_arguments = re.compile(self._closing_pattern(after_empty, empty_to_next[0]))

        self._quote = texts.between_arguments.removesuffix(numbers.between_arguments)
        self._escapes = _NEEDS_ESCAPES not in probe.turn([{"probe_key_a": _NEEDS_ESCAPES}])
        self._texts, self._numbers = texts, numbers
        if self._is_json:
            self._first_key = re.compile(_loosely(numbers.after_name.removesuffix('{"')))
            self._value_end = re.compile(self._closing)
        else:
            before_text = _loosely(texts.after_key.removesuffix(self._quote).rstrip(), trails=False)
            before_other = _loosely(numbers.after_key.rstrip(), trails=False)
            key = f"(?P<key>{_KEY_PATTERN})(?:(?P<is_text>{before_text})|{before_other})"
            self._first_key = re.compile(_loosely(numbers.after_name) + key)
            next_key = _loosely(numbers.between_arguments) + key
            self._value_end = re.compile(f"{next_key}|{self._closing}")

    def split(self, text: str, tools: Tools = ()) -> tuple[str, list[Call]]:
        """Return the text beside the calls, and the calls. A malformed call stays in the text."""
        if self._is_hermes:  # The whole call is JSON, so its name need not come first.
            return split_hermes_calls(text)
        schemas = {tool["function"]["name"]: tool["function"].get("parameters") for tool in tools}
        content, calls = "", []
        position = 0
        for opening in self._opening.finditer(text):
            if opening.start() < position:
                continue
            try:
                found, end = self._read_calls(text, opening.end(), schemas)
            except (ValueError, RecursionError):
                continue
            # Without a tag, only the name tells a call from an answer that is JSON.
            if self._is_tagged or all(call["name"] in schemas for call in found):
                content += text[position : opening.start()]
                calls += found
                position = end
        return content + text[position:], calls

    def begins_call(self, content: str, tools: Tools = ()) -> bool:
        """Return whether the text that `split` left over holds a call that could not be read."""
        if any(tag in content for tag in self._call_tags):
            return True
        names = tuple(tool["function"]["name"] for tool in tools)
        openings = (opening for opening in self._opening.finditer(content) if opening[0].strip())
        return any(content.startswith(names, opening.end()) for opening in openings)

    def _closing_pattern(self, to_end: str, to_next: str) -> str:
        """Match what follows a call: the way to another call's name, or the end of the calls."""
        last = _loosely(to_end.removesuffix(self.turn_end))
        if not self.is_parallel:
            return last
        # A line break may be all that separates two calls, so a name must be seen to follow.
        return rf"(?:(?P<has_next>{_loosely(to_next)})(?=\w)|{last})"

    def _read_calls(
        self, text: str, position: int, schemas: Mapping[str, Any]
    ) -> tuple[list[Call], int]:
        calls = []
        while True:
            head = _expect(self._name, text, position)
            arguments: dict[str, Any] = {}
            closing = self._without_arguments.match(text, head.end())
            if closing is None:
                first = _expect(self._first_key, text, head.end())
                if self._is_json:
                    arguments, end = json.JSONDecoder(strict=False).raw_decode(text, first.end())
                    closing = _expect(self._value_end, text, end - 1)  # It begins with the brace.
                else:
                    arguments, closing = self._read_pairs(text, first, schemas.get(head["name"]))
            calls.append({"name": head["name"], "arguments": arguments})
            position = closing.end()
            if closing.groupdict().get("has_next") is None:
                return calls, position

    def _read_pairs(
        self, text: str, key: re.Match[str], schema: Any
    ) -> tuple[dict[str, Any], re.Match[str]]:
        """Read keys and values from this key on. Also return the match that closes the call."""
        arguments = {}
        while key["key"] is not None:
            # What looks like the end of a value may be inside it, and then the value is not whole.
            for end in self._value_end.finditer(text, key.end()):
                try:
                    arguments[key["key"]] = self._read_value(key, end, schema)
                except ValueError:
                    continue
                key = end
                break
            else:
                raise ValueError("An argument has no end.")
        return arguments, key

    def _read_value(self, key: re.Match[str], end: re.Match[str], schema: Any) -> Any:
        if self._quote:
            written = key.string[key.end() : end.start()]
            return read_literal(written.strip(), self._quote, self._escapes)
        # Of the white space around a bare value, only the template's own is not part of the value.
        trailing_space = end[0][: len(end[0]) - len(end[0].lstrip())]
        written = key.string[key.end() : end.start()] + trailing_space
        before, after = self._texts.after_key, self._texts.between_arguments
        written = written.removeprefix(before[len(before.rstrip()) :])
        written = written.removesuffix(after[: len(after) - len(after.lstrip())])
        if self._texts.after_key != self._numbers.after_key:  # The notation says what is text.
            return written if key["is_text"] else read_literal(written.strip())
        return read_untyped(written, schema, key["key"])


def find_call_notation(
    renderer: Renderer, markers: Markers, stop_tokens: Sequence[str]
) -> CallNotation | None:
    """Return the template's notation, or None if it does not write a call's name and arguments."""
    probe = _Probe(renderer, markers, stop_tokens)
    texts, numbers = probe.gaps(_TEXTS), probe.gaps(_NUMBERS)
    return CallNotation(probe, texts, numbers) if texts and numbers else None


@dataclass(frozen=True)
class _Probe:
    renderer: Renderer
    markers: Markers
    stop_tokens: Sequence[str]

    def turn(self, calls: Sequence[Mapping[str, Any]], content: str = "") -> str:
        """Render calls with these arguments, from after any empty reasoning to the stop token."""
        tool_calls = [
            PROBE_TOOL_CALL | {"function": {"name": _NAME, "arguments": arguments}}
            for arguments in calls
        ]
        turn: dict[str, Any] = PROBE_ANSWER | {"content": content}
        if tool_calls:
            turn["tool_calls"] = tool_calls
        text = render_turn(self.renderer, turn, PROBE_TOOLS)
        text = text.removeprefix(shared_start(render_prompt(self.renderer, PROBE_TOOLS), text))
        before, end, after = text.partition(self.markers.reasoning_end.strip())
        if end and before.strip() in ("", self.markers.reasoning_start.strip()):
            text = after
        return before_stop(text, self.stop_tokens)

    def gaps(self, arguments: Mapping[str, Any]) -> _Gaps | None:
        parts = [str(part) for pair in arguments.items() for part in pair]
        _, name, text = self.turn([arguments]).rpartition(_NAME)
        gaps = re.fullmatch("(.*)" + "(.*)".join(parts) + "(.*)", text, re.DOTALL)
        return _Gaps(*gaps.group(1, 2, 3, 5)) if name and gaps else None


def _loosely(text: str, trails: bool = True) -> str:
    """Return a pattern for the text that allows other white space, and any id of a call."""
    pieces = re.findall(rf"{TAG.pattern}|\w+|\S", text)
    patterns = [r"[\w-]*" if p == PROBE_TOOL_CALL["id"] else re.escape(p) for p in pieces]
    # Trying only from the start of a run of white space keeps a search linear.
    return r"(?:(?<!\s)\s+)?" + r"\s*".join(patterns) + (r"\s*" if trails else "")


def _expect(pattern: re.Pattern[str], text: str, position: int) -> re.Match[str]:
    match = pattern.match(text, position)
    if match is None:
        raise ValueError("The text does not follow the template's notation.")
    return match
