"""Find the text that a model must write after a generation prompt to finish an assistant turn."""

from collections.abc import Mapping
from typing import Any

from trunktune.data.conversation import TYPED_REASONING_END, split_reasoning
from trunktune.prompts.markers import Markers, shared_start
from trunktune.prompts.rendering import Chat, Renderer, Tools
from trunktune.prompts.template_fixes import PROBE_ANSWER


class AnswerWriter:
    """Writes turns under one template.

    With `closes_reasoning`, an answer closes reasoning that its prompt opens, even where the
    template's finished turn has no such marker.
    """

    def __init__(self, renderer: Renderer, markers: Markers, closes_reasoning: bool) -> None:
        self.renderer = renderer
        self.markers = markers
        self.closes_reasoning = closes_reasoning

    def text(self, history: Chat, turn: Mapping[str, Any], tools: Tools, prompt: str) -> str:
        """Return the text of `turn`. Normally that is the finished chat without the prompt.

        If the prompt is not a prefix of the finished chat, or the template drops part of the turn,
        the prompt stays as it is, and the answer is appended to it.
        """
        markers = self.markers
        typed_reasoning, answer = split_reasoning(turn["content"])
        reasoning = turn.get("reasoning_content", typed_reasoning).strip()
        text_beside_calls = answer.strip() if "tool_calls" in turn else ""
        finished = self.renderer.finished([*history, turn], tools)
        text = finished[len(prompt) :]
        is_complete = reasoning in text and text_beside_calls in text
        has_foreign_tags = typed_reasoning and TYPED_REASONING_END not in markers.reasoning_end
        is_opened_badly = markers.opens_reasoning(prompt) and (
            text.lstrip().startswith(markers.reasoning_start.strip())
            or (self.closes_reasoning and markers.reasoning_end.strip() not in text)
        )
        if (
            finished.startswith(prompt)
            and is_complete
            and not (has_foreign_tags or is_opened_badly)
        ):
            return text

        # Render the turn without its reasoning. Its body begins where a probe answer would begin.
        plain_turn = {**turn, "content": answer}
        plain_turn.pop("reasoning_content", None)
        plain_turn.pop("thinking", None)
        finished = self.renderer.finished([*history, plain_turn], tools)
        probed = self.renderer.finished([*history, PROBE_ANSWER], tools)
        before_probe = probed.rpartition(PROBE_ANSWER["content"])[0]
        head = shared_start(before_probe.removesuffix(markers.answer_start), finished)
        body = finished[len(head) :]
        if text_beside_calls not in body:
            body = text_beside_calls + body
        return self._text_before_answer(prompt, head, reasoning) + body

    def _text_before_answer(self, prompt: str, head: str, reasoning: str) -> str:
        """Return what goes between the prompt and the answer, where a finished chat has `head`."""
        start, end = self.markers.reasoning_start, self.markers.reasoning_end
        is_open = self.markers.opens_reasoning(prompt)
        if reasoning:
            return ("" if is_open else start) + reasoning + end
        after_prompt = head[len(prompt) :] if head.startswith(prompt) else ""
        if not is_open or end.strip() in after_prompt:
            return after_prompt
        if head.rstrip().endswith(end.strip()):
            return head[head.rindex(end.strip()) :]
        return end if self.closes_reasoning else after_prompt
