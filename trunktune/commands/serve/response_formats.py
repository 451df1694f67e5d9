"""Check an answer against a request's `response_format`.

The model decodes under its own constraint, as it was evaluated, and never under a caller's. So a
format is honoured where the answer fits it, and refused where it does not.
"""

import time
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.validators import extend
from referencing import Registry

from trunktune.answers.json_text import parse_json
from trunktune.commands.serve.api_errors import ApiError, bad_parameter
from trunktune.commands.serve.bodies import ResponseFormat
from trunktune.data.cells import BadRecord

MAX_CPU_SECONDS = 0.1
_UNBOUNDED_KEYWORDS = {"pattern": str, "patternProperties": dict, "$schema": str, "$id": str}
"""A regular expression may run for hours, and the others could lead to another validator."""


def check_format(answer: str, wanted: ResponseFormat) -> None:
    """Raise unless the answer is the JSON that the caller is about to parse."""
    try:
        value = parse_json(answer)
    except BadRecord:
        raise _refusal("The model's answer is not JSON.") from None
    schema = wanted.json_schema.schema_ if wanted.json_schema else None
    if wanted.type == "json_object" or schema is None:
        schema = {"type": "object"}
    deadline = time.thread_time() + MAX_CPU_SECONDS

    def until_deadline(check: Any) -> Any:
        def limited(*arguments: Any) -> Any:
            if time.thread_time() > deadline:
                raise TimeoutError
            return check(*arguments)

        return limited

    checks = {name: until_deadline(each) for name, each in Draft202012Validator.VALIDATORS.items()}
    # With an explicit registry, `jsonschema` fetches no `$ref` from the network.
    validator = extend(Draft202012Validator, checks)(_bounded(schema), registry=Registry())
    try:
        violation = next(validator.iter_errors(value), None)
    except Exception:  # An invalid schema may raise anything.
        raise _refusal("The schema is invalid, or too complex to check.") from None
    if violation:
        raise _refusal(
            "The model follows the format that it was trained on, and its answer does not fit this "
            f"one at {violation.json_path}: {violation.message:.200}."
        )


def _bounded(schema: Any) -> Any:
    if isinstance(schema, list):
        return list(map(_bounded, schema))
    if not isinstance(schema, dict):
        return schema
    return {
        key: _bounded(value)
        for key, value in schema.items()
        if type(value) is not _UNBOUNDED_KEYWORDS.get(key)
    }


def _refusal(problem: str) -> ApiError:
    return bad_parameter("response_format", problem, "unsupported_value")
