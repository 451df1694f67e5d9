"""Split what a model wrote into its reasoning, its text and its tool calls."""

from dataclasses import dataclass

from trunktune.data.conversation import TYPED_REASONING_END, TYPED_REASONING_START, split_reasoning
from trunktune.data.tool_calls import Call
from trunktune.prompts.call_notation import CallNotation
from trunktune.prompts.markers import Markers
from trunktune.prompts.rendering import Tools


@dataclass(frozen=True)
class ParsedReply:
    text: str
    """The answer that is scored: all but the reasoning, with calls in the template's notation."""
    reasoning: str
    content: str
    """The answer without its calls."""
    calls: tuple[Call, ...]
    has_reasoned: bool
    """Whether any tokens went into reasoning, if only into its markers."""
    has_malformed_call: bool
    """Whether `content` still holds something that began as a call."""


@dataclass(frozen=True)
class ReplyParser:
    """The parser of one chat template.

    A model that `answers_inside_reasoning` was trained to leave open what its prompt opens.
    """

    markers: Markers
    notation: CallNotation | None
    answers_inside_reasoning: bool = False

    def parse(
        self, text: str, prompt: str = "", tools: Tools = (), is_finished: bool = True
    ) -> ParsedReply:
        """Parse the text that followed `prompt`, without its stop token.

        Reasoning that never ends leaves an empty answer.
        """
        thoughts, answer = self._split_reasoning(text, prompt, is_finished)
        notation = self.notation
        starts = [self.markers.answer_start, notation.content_start if notation else ""]
        for start in map(str.strip, starts):
            is_cut_in_marker = not is_finished and start.startswith(answer)
            answer = "" if is_cut_in_marker else answer.removeprefix(start)
        if not any(thoughts):
            # Under any template, a model may have learnt the tags that were typed in its data.
            if TYPED_REASONING_END in answer:
                reasoning, answer = split_reasoning(answer)
                thoughts.append(reasoning)
            elif answer.lstrip().startswith(TYPED_REASONING_START):
                thoughts.append(answer.partition(TYPED_REASONING_START)[2].strip())
                answer = ""

        content, calls = notation.split(answer, tools) if notation else (answer, [])
        if notation and calls:
            content = _without_end(_without_end(content, notation.turn_end), notation.content_end)
        answer, content = map(self.without_answer_end, (answer, content))
        reasoning = "\n\n".join(filter(None, thoughts))
        is_malformed = notation is not None and notation.begins_call(content, tools)
        return ParsedReply(answer, reasoning, content, tuple(calls), bool(thoughts), is_malformed)

    def without_answer_end(self, text: str) -> str:
        return _without_end(text, self.markers.answer_end)

    def _split_reasoning(self, text: str, prompt: str, is_finished: bool) -> tuple[list[str], str]:
        """Return each block of reasoning with which the text opens, and what follows them."""
        start, end = self.markers.reasoning_start.strip(), self.markers.reasoning_end.strip()
        text = text.strip()
        if self.markers.opens_reasoning(prompt) and not text.startswith(start):
            if end not in text and self.answers_inside_reasoning:
                return [], text
            text = start + text
        thoughts = []
        while text.startswith(start):
            thought, _, text = text.removeprefix(start).partition(end)
            thoughts.append(thought.strip())
            text = text.lstrip()
        if text and not is_finished and start.startswith(text):
            return [*thoughts, ""], ""
        return thoughts, text


def _without_end(text: str, marker: str) -> str:
    return text.strip().removesuffix(marker.strip()).strip()
