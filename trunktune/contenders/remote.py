"""A model behind an OpenAI-compatible endpoint, as a contender."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from trunktune.answers.answer_type import AnswerType
from trunktune.answers.decoding import Reply
from trunktune.answers.text import FREE_TEXT
from trunktune.config import PatternConfig
from trunktune.contenders.bare_replies import ask_once_more, bare_form_of
from trunktune.contenders.completer import Completer, reference_text
from trunktune.contenders.endpoint import Endpoint
from trunktune.contenders.response import Request, Response, describe_failures
from trunktune.data.cells import as_text
from trunktune.data.patterns import only_column
from trunktune.data.questions import Item, Question
from trunktune.prompts.encoding import Encoder
from trunktune.prompts.prompter import Prompter

logger = logging.getLogger(__name__)

MIN_TOKEN_LIMIT = 512


class RemoteCompleter(Completer):
    """A label may also be given as its bare value, without the text of `output_pattern`."""

    def __init__(
        self,
        endpoint: Endpoint,
        answer_type: AnswerType = FREE_TEXT,
        output_pattern: str | None = None,
    ) -> None:
        self._bare_form = bare_form_of(answer_type, output_pattern)
        self.endpoint = endpoint
        self.answer_type = answer_type
        self.title = endpoint.title
        self.description = f"{endpoint.config.model} at {endpoint.config.url}"

    def expect(self, questions: int) -> None:
        self.endpoint.announce(questions)

    def request(self, question: Question) -> Request:
        request = chat_request(question)
        request["messages"] = _with_every_result(request["messages"])
        return request | (self._bare_form.request_fields if self._bare_form else {})

    def complete(self, items: Sequence[Item], max_new_tokens: int | None) -> list[Reply]:
        references = [[self.reference(question) for question in item.answered] for item in items]
        limit = remote_token_limit(items, max_new_tokens)
        requests = [self.request(item.first) for item in items]
        responses = self.endpoint.ask(requests, limit)
        if form := self._bare_form:
            answers = [form.answer_in(response) for response in responses]
            responses = ask_once_more(self.endpoint, form, requests, responses, answers, limit)
        self._report_failures(responses)
        return [_as_reply(*pair) for pair in zip(responses, references, strict=True)]

    def _report_failures(self, responses: Sequence[Response]) -> None:
        if failures := describe_failures(self.title, responses):
            self.unsupported_reason = failures
            logger.warning(failures)


class ServedCompleter(RemoteCompleter):
    """Our own GGUF export behind a server, asked as its card says.

    The file's template adds the system text, and it puts a single cell into the prompt format.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        answer_type: AnswerType,
        patterns: PatternConfig,
        encoder: Encoder | None = None,
    ) -> None:
        super().__init__(endpoint, answer_type)
        # A caller sends the card's request and takes the reply as it is, so this does too.
        endpoint.client.is_verbatim = True
        self._bare_form = None
        self._sends_bare_cells = bool(only_column(patterns.input))
        self._encoder = encoder
        self._settings = served_settings(answer_type, encoder.answer_prefix if encoder else "")

    def request(self, question: Question) -> Request:
        return chat_request(question, self._sends_bare_cells) | self._settings

    def complete(self, items: Sequence[Item], max_new_tokens: int | None) -> list[Reply]:
        """Ollama's prompt may end with the answer prefix, which counts as the answer's here."""
        replies = super().complete(items, max_new_tokens)
        encoder = self._encoder
        if encoder is None or not encoder.answer_prefix:
            return replies
        prefix_length = len(encoder.vocabulary.encode_continuation(encoder.answer_prefix))
        prompter = Prompter(encoder)
        for index, item in enumerate(items):
            length = len(prompter.prompt(item.first))
            if replies[index].prompt_tokens == length + prefix_length:
                replies[index] = replace(replies[index], prompt_tokens=length)
        return replies


def remote_token_limit(items: Sequence[Item], max_new_tokens: int | None) -> int:
    """The endpoint's tokenizer is unknown, but no token is shorter than a byte."""
    references = (reference_text(question) for item in items for question in item.answered)
    longest = max((len(text.encode()) for text in references), default=0)
    return max(max_new_tokens or 0, longest + 8, MIN_TOKEN_LIMIT)


def served_settings(answer_type: AnswerType, answer_prefix: str = "") -> Request:
    """Return the request of a GGUF export's card, without the model and the messages."""
    return {"temperature": 0} | answer_type.served_request_fields(answer_prefix)


def chat_request(question: Question, bare_cells: bool = False) -> Request:
    """Return the chat in OpenAI's form. `bare_cells` leaves out the text of `prompt.input`."""
    chat = question.conversation
    messages = []
    unanswered_calls: list[str] = []
    for index in chat.history(question.index):
        message = chat.messages[index]
        sent: dict[str, Any] = {"role": message.role, "content": message.content}
        if bare_cells and message.role == "user" and message.cells is not None:
            sent["content"] = message.cells
        if message.tool_calls:
            sent["tool_calls"] = [
                _tool_call(call, default_id=f"call{index:03}{number:02}")
                for number, call in enumerate(message.tool_calls)
            ]
            unanswered_calls = [call["id"] for call in sent["tool_calls"]]
        elif message.role == "tool":
            sent["tool_call_id"] = message.tool_call_id or ""
            if not message.tool_call_id and unanswered_calls:
                sent["tool_call_id"] = unanswered_calls.pop(0)
        messages.append(sent)
    return {"messages": messages, "tools": chat.tools} if chat.tools else {"messages": messages}


def _with_every_result(messages: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Give an empty result to each call that the data left without one, as OpenAI demands."""
    completed: list[dict[str, Any]] = []
    waiting: list[str] = []

    def empty_results() -> list[dict[str, Any]]:
        return [{"role": "tool", "content": "", "tool_call_id": call_id} for call_id in waiting]

    for message in messages:
        if message["role"] == "tool":
            waiting = [call_id for call_id in waiting if call_id != message["tool_call_id"]]
        else:
            completed += empty_results()
            waiting = [call["id"] for call in message.get("tool_calls", [])]
        completed.append(message)
    return completed + empty_results()


def _tool_call(call: dict[str, Any], default_id: str) -> dict[str, Any]:
    function = call["function"] | {"arguments": as_text(call["function"]["arguments"])}
    return {"id": call.get("id") or default_id, "type": "function", "function": function}


def _as_reply(response: Response, references: Sequence[str]) -> Reply:
    if response.failure:
        return Reply("", "unanswerable", is_retryable=response.may_come_later)
    # More room would not have saved an answer that is already longer than every right one.
    is_too_long = bool(references) and len(response.text) > max(map(len, references))
    return Reply(
        response.text,
        "token_limit" if response.cut_at else "stop",
        response.tokens,
        lacked_room=bool(response.cut_at) and not is_too_long,
        seconds=response.seconds,
        prompt_tokens=response.prompt_tokens,
    ).with_hermes_calls()
