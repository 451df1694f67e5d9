"""Run a chat template as `apply_chat_template` does, without its copy of every message."""

from collections.abc import Mapping, Sequence
from typing import Any

from transformers.utils.chat_template_utils import _compile_jinja_template

Chat = Sequence[Mapping[str, Any]]
Tools = Sequence[Mapping[str, Any]]


class Refused(Exception):
    """The template raised an error on this chat."""


class Renderer:
    def __init__(self, source: str, special_tokens: Mapping[str, Any]) -> None:
        self.template = _compile_jinja_template(source)
        self.special_tokens = special_tokens

    def prompt(self, messages: Chat, tools: Tools = ()) -> str:
        return self._render(messages, tools, generating=True)

    def finished(self, messages: Chat, tools: Tools = ()) -> str:
        return self._render(messages, tools, generating=False)

    def _render(self, messages: Chat, tools: Tools, generating: bool) -> str:
        try:
            return self.template.render(
                messages=list(messages),
                tools=list(tools) or None,
                documents=None,
                add_generation_prompt=generating,
                **self.special_tokens,
            )
        except Exception as error:  # A template is a program, and can raise anything.
            raise Refused(str(error)) from None
