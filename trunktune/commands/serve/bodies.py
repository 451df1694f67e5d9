"""The bodies of requests and responses. They check each request, and make the OpenAPI schema."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from trunktune.commands.serve.api_errors import ApiError, bad_parameter

MAX_RECORDS = 256
MAX_MESSAGES = 2048
MAX_STOP_CHARACTERS = 256

_Stop = Annotated[str, Field(max_length=MAX_STOP_CHARACTERS)]
_GREEDY = "The model decodes greedily, as it was evaluated"
_ONLY_TEXT = "The model reads and writes only text."


class _Body(BaseModel):
    """Other keys are allowed, as clients send earlier answers back with all of theirs."""

    model_config = ConfigDict(strict=True)


class TextPart(_Body):
    type: Literal["text"]
    text: str


class RefusalPart(_Body):
    type: Literal["refusal"]
    refusal: str


class FunctionCall(_Body):
    name: str = Field(min_length=1)
    arguments: str = Field(description="A JSON object, as text.")


class ToolCall(_Body):
    id: str
    type: Literal["function"] = "function"
    function: FunctionCall


class ChatMessage(_Body):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[Annotated[TextPart | RefusalPart, Field(discriminator="type")]] | None = (
        None
    )
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None
    name: str | None = None
    reasoning_content: str | None = None


class Function(_Body):
    name: str = Field(min_length=1)
    description: str | None = None
    parameters: dict[str, Any] | None = None


class Tool(_Body):
    type: Literal["function"]
    function: Function


class NamedSchema(_Body):
    schema_: dict[str, Any] | None = Field(None, alias="schema")


class ResponseFormat(_Body):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None


class StreamOptions(_Body):
    include_usage: bool | None = None


class ChatRequest(_Body):
    """OpenAI's request. A field's description is also the reason for refusing other values."""

    model_config = ConfigDict(
        extra="forbid",
        json_schema_extra={"examples": [{"messages": [{"role": "user", "content": "Hello"}]}]},
    )

    messages: list[ChatMessage] = Field(min_length=1, max_length=MAX_MESSAGES)
    max_completion_tokens: int | None = Field(None, ge=1)
    max_tokens: int | None = Field(None, ge=1)
    parallel_tool_calls: bool | None = None
    response_format: ResponseFormat | None = None
    stop: _Stop | Annotated[list[_Stop], Field(max_length=4)] | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    tools: list[Tool] | None = None

    # These are accepted, and change nothing.
    model: str | None = None
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    top_k: int | None = None
    seed: int | None = None
    metadata: dict[str, Any] | None = None
    prediction: dict[str, Any] | None = None
    prompt_cache_key: str | None = None
    prompt_cache_options: dict[str, Any] | None = None
    prompt_cache_retention: str | None = None
    reasoning_effort: str | None = None
    safety_identifier: str | None = None
    service_tier: str | None = None
    store: bool | None = None
    user: str | None = None
    verbosity: str | None = None

    # Only the neutral values of these can be honoured.
    n: int | None = Field(None, ge=1, le=1, description=f"{_GREEDY}, so n must be 1.")
    frequency_penalty: float | None = Field(
        None, ge=0, le=0, description=f"{_GREEDY}, so a penalty must be 0."
    )
    presence_penalty: float | None = Field(
        None, ge=0, le=0, description=f"{_GREEDY}, so a penalty must be 0."
    )
    logit_bias: dict[str, float] | None = Field(
        None, max_length=0, description=f"{_GREEDY}, so it takes no bias."
    )
    logprobs: Literal[False] | None = Field(
        None, description="No log-probabilities are given. Read trunktune.confidence instead."
    )
    top_logprobs: int | None = Field(
        None, ge=0, le=0, description="No log-probabilities are given, so it must be 0."
    )
    tool_choice: Literal["auto", "none"] | None = Field(
        None, description="The model cannot be made to call a tool. Use 'auto' or 'none'."
    )
    functions: None = Field(None, description="Send tools instead.")
    function_call: None = Field(None, description="Send tool_choice instead.")
    modalities: list[Literal["text"]] | None = Field(None, description=_ONLY_TEXT)
    audio: None = Field(None, description=_ONLY_TEXT)
    moderation: None = Field(None, description="This server does not moderate.")
    web_search_options: None = Field(None, description="The model cannot search the web.")

    @property
    def stops(self) -> list[str]:
        stops = [self.stop] if isinstance(self.stop, str) else self.stop or []
        return [stop for stop in stops if stop]


class PredictRequest(_Body):
    model_config = ConfigDict(extra="forbid")

    records: list[dict[str, Any] | str] = Field(max_length=MAX_RECORDS)


class Routed(_Body):
    answered_by: str = Field(description="'model', or the fallback's name.")
    confidence: float | None = Field(description="The model's confidence in its own answer.")
    field_confidence: dict[str, float] | None = None
    below_threshold: bool = Field(False, description="No fallback took a doubtful request.")


class Trunktune(Routed):
    version: str | None


class Answer(_Body):
    role: Literal["assistant"]
    content: str | None
    refusal: None
    tool_calls: list[ToolCall] = []


class Choice(_Body):
    index: int
    message: Answer
    logprobs: None
    finish_reason: Literal["stop", "length", "tool_calls"]


class Usage(_Body):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int


class ChatCompletion(_Body):
    id: str
    object: Literal["chat.completion"]
    created: int
    model: str
    choices: list[Choice]
    usage: Usage
    trunktune: Trunktune


class Prediction(Routed):
    prediction: str | list[str]
    truncated: bool = False
    tool_calls: list[dict[str, Any]] = []
    error: str | None = Field(None, description="Why the prediction is empty.")


class Predictions(_Body):
    version: str | None
    predictions: list[Prediction]


class ListedModel(_Body):
    id: str
    object: Literal["model"]
    created: int
    owned_by: str


class ModelList(_Body):
    object: Literal["list"]
    data: list[ListedModel]


class Health(_Body):
    status: Literal["ok"]
    version: str | None


class ErrorDetail(_Body):
    message: str
    type: str
    param: str | None
    code: str | None


class ErrorBody(_Body):
    error: ErrorDetail


def validation_error(errors: Sequence[Mapping[str, Any]], body: Any) -> ApiError:
    """Describe pydantic's most exact complaint. Of a union, every branch has one."""
    error = max(errors, key=lambda each: (len(each["loc"]), not each["type"].endswith("_type")))
    location = error["loc"][1:]
    if not location:
        return ApiError(400, "The body must be a JSON object.")
    name = _parameter_at(location, body, is_missing=error["type"] == "missing")
    if error["type"] == "extra_forbidden":
        return bad_parameter(name, "This parameter is unknown.", "unknown_parameter")
    field = ChatRequest.model_fields.get(location[0])
    if field and field.description:
        return bad_parameter(location[0], field.description, "unsupported_value")
    if error["type"] == "union_tag_invalid":
        return bad_parameter(name, _ONLY_TEXT, "unsupported_value")
    return bad_parameter(name, f"{error['msg']}.")


def _parameter_at(location: Sequence[Any], body: Any, is_missing: bool) -> str:
    """Spell a location as `messages[0].role`, without the names of unions' branches in it."""
    name = ""
    for step in location[:-1] if is_missing else location:
        if isinstance(body, list) and isinstance(step, int):
            name += f"[{step}]"
        elif isinstance(body, dict) and step in body:
            name += f".{step}"
        else:
            continue
        body = body[step]
    if is_missing:
        name += f".{location[-1]}"
    return name.removeprefix(".")
