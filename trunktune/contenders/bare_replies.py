"""Get a bare label, choice or JSON value from an endpoint. Prose is never searched for one."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from trunktune.answers.answer_type import AnswerType
from trunktune.answers.json import JsonAnswers
from trunktune.answers.label import LabelAnswers
from trunktune.answers.multilabel import MultilabelAnswers
from trunktune.contenders.endpoint import Endpoint
from trunktune.contenders.response import OUT_OF_TOKENS, Request, Response
from trunktune.data.cells import as_text
from trunktune.data.patterns import fill_pattern, only_column, scored_part

_CHOICE_KEY = "label"
_SET_KEY = "labels"
_DECORATION = " *`\"'[]()"
_FULL_STOPS = ".。"


@dataclass(frozen=True)
class BareForm:
    """What a reply must consist of.

    `read` returns the answer in a bare reply, and None for any other. `request_fields` constrain
    the reply, where the server obeys them.
    """

    description: str
    read: Callable[[str], str | None]
    request_fields: Request

    def answer_in(self, response: Response) -> str | None:
        # The first token of a truncated sentence may look like a label.
        return None if response.failure or response.cut_at else self.read(response.text)


def bare_form_of(answer_type: AnswerType, output_pattern: str | None) -> BareForm | None:
    """Return the form of a label, a set of labels or JSON. Free text has none."""
    if isinstance(answer_type, MultilabelAnswers):
        return _label_set_form(answer_type)
    if isinstance(answer_type, LabelAnswers) and answer_type.form.labels:
        pattern = scored_part(output_pattern)

        def label_for(text: str) -> str | None:
            label = answer_type.label_for(text)
            if label is None and pattern and (column := only_column(pattern)):
                return answer_type.label_for(
                    fill_pattern(pattern, {column: text}, "assistant").content
                )
            return label

        return choice_form("one of the labels", answer_type.form.labels, label_for)
    if isinstance(answer_type, JsonAnswers):

        def read_json(text: str) -> str | None:
            text = _without_fence(text)
            try:
                json.loads(text)
            except (ValueError, RecursionError):
                return None
            return answer_type.normalize(text)

        return BareForm("the JSON", read_json, answer_type.request_fields())
    return None


def choice_form(
    description: str, choices: Sequence[str], choice_for: Callable[[str], str | None]
) -> BareForm:
    """Return the form of one of `choices`. `choice_for` knows their other spellings."""

    def read(text: str) -> str | None:
        text = text.strip()
        unwrapped = _without_fence(text)
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            value = json.loads(unwrapped)
            if len(value) == 1:
                unwrapped = as_text(value[_CHOICE_KEY])
        undecorated = unwrapped.lstrip(_DECORATION).rstrip(_DECORATION + _FULL_STOPS)
        # A label may itself be JSON or end with a bracket, so the least changed text comes first.
        spellings = (text, unwrapped, unwrapped.strip('*`"'), undecorated)
        return next(filter(None, map(choice_for, spellings)), None)

    fields = _one_field_format(_CHOICE_KEY, {"type": "string", "enum": sorted(choices)})
    return BareForm(description, read, fields)


def _label_set_form(answer_type: MultilabelAnswers) -> BareForm:
    def read(text: str) -> str | None:
        text = _without_fence(text).strip()
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            value = json.loads(text)
            if len(value) == 1:
                text = as_text(value[_SET_KEY])
        # Silence is not taken for the empty set, which it was told to write as [].
        return answer_type.normalize(text) if text and answer_type.can_be_trained(text) else None

    fields = _one_field_format(_SET_KEY, answer_type.list_schema)
    return BareForm("the JSON list of labels", read, fields)


def _one_field_format(key: str, field_schema: dict[str, Any]) -> Request:
    """Wrap a value in an object, which is all that OpenAI takes at the root of a schema."""
    schema = {
        "type": "object",
        "properties": {key: field_schema},
        "required": [key],
        "additionalProperties": False,
    }
    named_schema = {"name": "answer", "strict": True, "schema": schema}
    return {"response_format": {"type": "json_schema", "json_schema": named_schema}}


def ask_once_more(
    endpoint: Endpoint,
    form: BareForm,
    requests: Sequence[Request],
    responses: Sequence[Response],
    answers: Sequence[str | None],
    token_limit: int,
) -> list[Response]:
    """Return the responses with their bare `answers` as text, asking in the same chat for a None.

    A second reply that is not bare either becomes a failure.
    """
    results = [
        replace(response, text=answer or "")
        for response, answer in zip(responses, answers, strict=True)
    ]
    reminder = {
        "role": "user",
        "content": f"Reply with {form.description} alone, and nothing else.",
    }
    second_requests = {}
    for index, (request, response) in enumerate(zip(requests, responses, strict=True)):
        if answers[index] is None and not response.failure:
            messages = [
                *request["messages"],
                {"role": "assistant", "content": response.text},
                reminder,
            ]
            second_requests[index] = request | form.request_fields | {"messages": messages}
    if not second_requests:
        return results
    second_responses = endpoint.ask(list(second_requests.values()), token_limit)
    for index, second in zip(second_requests, second_responses, strict=True):
        first = responses[index]
        answer = form.answer_in(second)
        failure = second.failure
        if answer is None and not failure:
            not_bare = f"it did not reply with {form.description} alone, though it was asked twice"
            failure = OUT_OF_TOKENS if second.cut_at else not_bare
        results[index] = replace(
            second,
            text=answer or "",
            failure=failure,
            tokens=first.tokens + second.tokens,
            prompt_tokens=first.prompt_tokens + second.prompt_tokens,
            seconds=first.seconds + second.seconds,
        )
    return results


def _without_fence(text: str) -> str:
    """Return the inside of a reply that is one code fence, and any other reply as it is."""
    first_line, _, rest = text.strip().partition("\n")
    if first_line.startswith("```") and rest.endswith("```"):
        return rest.removesuffix("```").strip()
    return text
