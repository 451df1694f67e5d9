"""Find the markers around a turn's reasoning and its answer, by rendering turns that are known."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from os.path import commonprefix
from typing import Any

from trunktune.data.conversation import TYPED_REASONING_END, TYPED_REASONING_START
from trunktune.prompts.rendering import Renderer, Tools
from trunktune.prompts.template_fixes import (
    PROBE_ANSWER,
    PROBE_QUESTION,
    PROBE_TOOL_CALL,
    PROBE_TOOLS,
)
from trunktune.prompts.turns import ChatRefusedError

TAG = re.compile(r"<[^<>\s]+>|\[/?\w+\]")
"""The shape of a marker. Which markers there are is for the template to show."""
ANSWER = PROBE_ANSWER["content"]

_REASONING = "probe-reasoning"
_UNFINISHED_TAG = re.compile(r"[<\[][^<>\[\]\s]*$")


@dataclass(frozen=True)
class Markers:
    """The text that a template writes around the parts of a turn, with its white space.

    A whole turn is `reasoning_start`, the reasoning, `reasoning_end`, `answer_start`, the answer,
    `answer_end` and a stop token. A template without `has_own_reasoning` gets the tags in which
    reasoning is typed in data.
    """

    reasoning_start: str
    reasoning_end: str
    answer_start: str
    answer_end: str
    has_own_reasoning: bool

    def opens_reasoning(self, prompt: str) -> bool:
        """Return whether the model's first token after this prompt is inside its reasoning."""
        return prompt.rstrip().endswith(self.reasoning_start.strip())


TYPED_MARKERS = Markers(f"{TYPED_REASONING_START}\n", f"\n{TYPED_REASONING_END}\n\n", "", "", False)


def find_markers(renderer: Renderer, stop_tokens: Sequence[str] = ()) -> Markers:
    before, _, after = render_turn(renderer, PROBE_ANSWER).rpartition(ANSWER)
    prompt = render_prompt(renderer)
    answer_start = before.removeprefix(prompt) if before.startswith(prompt) else ""
    own = next(_reasoning_markers(renderer), None)
    start, end = own or (TYPED_MARKERS.reasoning_start, TYPED_MARKERS.reasoning_end)
    if end.strip() in answer_start or not answer_start.strip():
        answer_start = ""  # It is only empty reasoning, or white space.
    end = end.removesuffix(answer_start)
    return Markers(start, end, answer_start, before_stop(after, stop_tokens), own is not None)


def render_prompt(renderer: Renderer, tools: Tools = ()) -> str:
    """Return what follows the probe question in a generation prompt."""
    return renderer.prompt([PROBE_QUESTION], tools).rpartition(PROBE_QUESTION["content"])[2]


def render_turn(renderer: Renderer, turn: Mapping[str, Any], tools: Tools = ()) -> str:
    """Return what follows the probe question if this turn answers it, or "" if it is refused."""
    try:
        chat = renderer.finished([PROBE_QUESTION, turn], tools)
    except ChatRefusedError:
        return ""
    return chat.rpartition(PROBE_QUESTION["content"])[2]


def before_stop(text: str, stop_tokens: Sequence[str]) -> str:
    for token in stop_tokens:
        text = text.partition(token)[0]
    return text


def shared_start(first: str, second: str) -> str:
    """Return the start that two texts share, without the half of a tag in which they differ."""
    shared = commonprefix([first, second])  # noqa: RUF071
    half = _UNFINISHED_TAG.search(shared)
    if half and (TAG.match(first, half.start()) or TAG.match(second, half.start())):
        return shared[: half.start()]
    return shared


def _reasoning_markers(renderer: Renderer) -> Iterator[tuple[str, str]]:
    """Yield the markers before and after reasoning, from the most to the least exact evidence."""
    turn = PROBE_ANSWER | {"reasoning_content": _REASONING, "thinking": _REASONING}
    # Some templates write reasoning only when it is switched on, or only before a tool call.
    for variant in (renderer, renderer.with_variables(enable_thinking=True)):
        before, found, after = render_turn(variant, turn).partition(_REASONING)
        end, answer, _ = after.partition(ANSWER)
        if found and answer and end.strip() and (start := _start_marker(variant, before)):
            yield start, end
    calling = turn | {"content": "", "tool_calls": [PROBE_TOOL_CALL]}
    before, _, after = render_turn(renderer, calling, PROBE_TOOLS).partition(_REASONING)
    if (end_tag := TAG.search(after)) and (start := _start_marker(renderer, before)):
        yield start, after[: end_tag.end()]
    yield from _markers_cut_from_content(renderer)


def _start_marker(renderer: Renderer, before: str) -> str:
    """Return the end of `before` that the prompt lacks, and at least its last tag."""
    tag_starts = [tag.start() for tag in TAG.finditer(before)]
    in_prompt = len(shared_start(render_prompt(renderer), before))
    marker = before[min([in_prompt, *tag_starts[-1:]]) :]
    return marker if marker.strip() else ""


def _markers_cut_from_content(renderer: Renderer) -> Iterator[tuple[str, str]]:
    """A template that never writes reasoning may still cut it from an answer, at its markers."""
    tags = list(dict.fromkeys(TAG.findall(renderer.source)))
    start = end = ""
    for tag in tags:
        text = render_turn(renderer, PROBE_ANSWER | {"content": _REASONING + tag + ANSWER})
        if _REASONING in text and ANSWER not in text:
            start = tag
        elif ANSWER in text and (_REASONING not in text or _REASONING + ANSWER in text):
            end = tag
    if start and end:
        # A word may belong to the marker, such as the name of a channel.
        named = max(re.findall(re.escape(start) + r"\w*", renderer.source), key=len)
        yield f"{named}\n", f"\n{end}"
    elif "/" in end:
        yield end.replace("/", "") + "\n", f"\n{end}\n\n"
