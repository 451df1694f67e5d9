"""The server's routes. All are coroutines, as FastAPI would hand a plain function to a thread."""

import time
from collections.abc import Callable
from functools import partial

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, PlainTextResponse, Response

from trunktune.answers.decoding import Reply
from trunktune.commands.serve import bodies
from trunktune.commands.serve.api_errors import ApiError, bad_parameter
from trunktune.commands.serve.batching import Batcher
from trunktune.commands.serve.chat_questions import chat_question
from trunktune.commands.serve.completions import (
    CompletionStream,
    Json,
    OnText,
    completion_of,
    new_heading,
)
from trunktune.commands.serve.deployment import Deployment
from trunktune.commands.serve.guard import Guard
from trunktune.commands.serve.monitoring import Metrics
from trunktune.commands.serve.request_log import RequestLog
from trunktune.commands.serve.response_formats import check_format
from trunktune.commands.serve.routing import MODEL, Outcome, Router
from trunktune.config import ServingConfig
from trunktune.contenders.remote import chat_request
from trunktune.data.cells import BadRecord
from trunktune.data.questions import Question
from trunktune.errors import UserError


def create_app(
    current: Callable[[], Deployment], serving: ServingConfig, batcher: Batcher, key: str | None
) -> FastAPI:
    routes = _Routes(current, serving, batcher)
    errors: dict[int | str, Json] = {
        status: {"model": bodies.ErrorBody, "description": "An error, in OpenAI's shape."}
        for status in ("4XX", "5XX")
    }
    # The pages that show the schema are left out, because they load scripts from other sites.
    app = FastAPI(
        title="trunktune", docs_url=None, redoc_url=None, redirect_slashes=False, responses=errors
    )
    stream: dict[int | str, Json] = {200: {"content": {CompletionStream.media_type: {}}}}
    app.post("/v1/chat/completions", response_model=bodies.ChatCompletion, responses=stream)(
        routes.chat
    )
    app.post("/predict", response_model=bodies.Predictions)(routes.predict)
    app.get("/v1/models", response_model=bodies.ModelList)(routes.models)
    app.get("/v1/models/{name:path}", response_model=bodies.ListedModel)(routes.model)
    app.get("/health", response_model=bodies.Health)(routes.health)
    app.get("/metrics", response_class=PlainTextResponse)(routes.metrics)
    app.exception_handler(RequestValidationError)(_invalid_request)
    app.exception_handler(HTTPException)(_unknown_route)
    app.add_middleware(Guard, key=key, metrics=routes.counts)
    return app


class _Routes:
    """Each takes the deployment once, so that one version answers a request from start to end."""

    def __init__(
        self, current: Callable[[], Deployment], serving: ServingConfig, batcher: Batcher
    ) -> None:
        self._current = current
        self.counts = Metrics()
        self._log = RequestLog(serving.log, self.counts) if serving.log else None
        self._router = Router(batcher, serving.sample if serving.log else 0, self.counts)
        self._started = int(time.time())

    async def chat(self, body: bodies.ChatRequest, request: Request) -> Response:
        """Answer a chat, by OpenAI's protocol."""
        deployment = self._current()
        sent = request.state.body
        manifest = deployment.model.stored.manifest
        question = await deployment.redacting(partial(chat_question, sent, manifest))
        heading = new_heading(deployment.name)
        complete = partial(self._complete, deployment, body, sent, question, heading)
        if not body.stream:
            return JSONResponse(await complete(None))
        includes_usage = bool(body.stream_options and body.stream_options.include_usage)
        return CompletionStream(complete, heading, body.stops, includes_usage)

    async def predict(self, body: bodies.PredictRequest) -> Response:
        """Answer records that have the training data's columns."""
        deployment = self._current()
        try:
            questions = await deployment.redacting(
                partial(deployment.model.questions_of, body.records)
            )
        except (UserError, BadRecord) as error:
            raise bad_parameter("records", str(error)) from None
        asked = {i: each for i, each in enumerate(questions) if each and not each.is_blank(True)}
        outcomes = await self._router.answer(deployment, list(asked.values()))
        blank = deployment.model.output_fields(Reply("", "not_asked"))
        blank |= {"confidence": None, "answered_by": MODEL, "error": "The record is empty."}
        predictions = [blank] * len(questions)
        for (index, question), outcome in zip(asked.items(), outcomes, strict=True):
            predictions[index] = _prediction(question, outcome)
            if self._log and not outcome.error:
                # A caller of the chat route would have sent a single cell as it is.
                is_bare = len(deployment.model.columns) == 1
                as_chat = {"model": deployment.name} | chat_request(question, is_bare)
                completion = completion_of(outcome, new_heading(deployment.name))
                await self._log.add(as_chat, completion, outcome, body.records[index])
        return JSONResponse({"version": deployment.version, "predictions": predictions})

    async def models(self) -> Response:
        """List the one model that is served."""
        return JSONResponse({"object": "list", "data": [self._listed_model()]})

    async def model(self, name: str) -> Response:
        """Describe the model, which answers to any name."""
        return JSONResponse(self._listed_model())

    async def health(self) -> Response:
        """Say that a model is loaded. This takes no key."""
        return JSONResponse({"status": "ok", "version": self._current().version})

    async def metrics(self) -> Response:
        """Give the server's counts to Prometheus."""
        return Response(generate_latest(self.counts.registry), media_type=CONTENT_TYPE_LATEST)

    async def _complete(
        self,
        deployment: Deployment,
        body: bodies.ChatRequest,
        sent: Json,
        question: Question,
        heading: Json,
        on_text: OnText | None,
    ) -> Json:
        wanted = body.response_format
        if wanted and wanted.type == "text":
            wanted = None
        limit = body.max_completion_tokens or body.max_tokens
        # An answer that may yet be refused is not streamed.
        on_text = None if wanted else on_text
        (outcome,) = await self._router.answer(deployment, [question], limit, on_text)
        if error := outcome.error:
            raise error
        max_calls = 1 if body.parallel_tool_calls is False else None
        if body.tool_choice == "none":
            max_calls = 0
        completion = completion_of(outcome, heading, body.stops, max_calls)
        (choice,) = completion["choices"]
        if wanted and choice["finish_reason"] == "stop":
            check_format(choice["message"]["content"], wanted)
        if self._log:
            await self._log.add(sent, completion, outcome)
        return completion

    def _listed_model(self) -> Json:
        name = self._current().name
        return {"id": name, "object": "model", "created": self._started, "owned_by": "trunktune"}


def _prediction(question: Question, outcome: Outcome) -> Json:
    fields = outcome.deployment.model.output_fields(outcome.reply, question)
    for name in ("confidence", "field_confidence"):  # The reply may be the fallback's.
        fields.pop(name, None)
    fields |= outcome.fields()
    if error := outcome.error:
        fields["error"] = str(error)
    return fields


async def _invalid_request(request: Request, error: RequestValidationError) -> Response:
    return bodies.validation_error(error.errors(), error.body).response()


async def _unknown_route(request: Request, error: HTTPException) -> Response:
    message = (
        f"{error.detail}. The routes are POST /v1/chat/completions and /predict, and GET "
        "/v1/models, /health and /metrics. An OpenAI client's base URL ends in /v1."
    )
    return ApiError(error.status_code, message).response(error.headers)
