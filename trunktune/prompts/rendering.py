"""Render a chat template as `apply_chat_template` does, but without copying every message."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any, Self

from trunktune.prompts.turns import ChatRefusedError
from trunktune.runtime.private.transformers_internals import compile_template

Chat = Sequence[Mapping[str, Any]]
Tools = Sequence[Mapping[str, Any]]


class Renderer:
    """A renderer writes chats as text, with one template and one tokenizer's special tokens.

    `tools_only` is a part of the source that does nothing in a chat without tools. It still takes
    time in long chats, so those are rendered without it.
    """

    def __init__(
        self, source: str, special_tokens: Mapping[str, Any], tools_only: str = ""
    ) -> None:
        self.source = source
        self._template = compile_template(source)
        self._template_without_tools = self._template
        if tools_only and tools_only in source:
            # The empty comment strips white space as the removed part did.
            shorter = source.replace(tools_only, "{#- #}\n", 1)
            self._template_without_tools = compile_template(shorter)
        self.special_tokens = special_tokens

    def with_variables(self, **variables: Any) -> Self:
        """Return a renderer that also gives the template these variables."""
        other = copy(self)
        other.special_tokens = {**self.special_tokens, **variables}
        return other

    def prompt(self, messages: Chat, tools: Tools = ()) -> str:
        """Render the chat with a generation prompt, for the assistant to answer."""
        return self._render(messages, tools, add_generation_prompt=True)

    def finished(self, messages: Chat, tools: Tools = ()) -> str:
        """Render the chat without a generation prompt."""
        return self._render(messages, tools, add_generation_prompt=False)

    def _render(self, messages: Chat, tools: Tools, add_generation_prompt: bool) -> str:
        has_tools = tools or any(
            "tool_calls" in message or message["role"] == "tool" for message in messages
        )
        template = self._template if has_tools else self._template_without_tools
        try:
            return template.render(
                messages=list(messages),
                tools=list(tools) or None,
                documents=None,
                add_generation_prompt=add_generation_prompt,
                **self.special_tokens,
            )
        except Exception as error:  # A template is a program, and can raise anything.
            raise ChatRefusedError(str(error)) from None
