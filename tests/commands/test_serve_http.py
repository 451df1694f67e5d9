"""The server over real HTTP: OpenAI's protocol, the routing, the log and the guards."""

import asyncio
import http.client
import io
import json
import shutil
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from types import SimpleNamespace

import httpx2
import jsonschema
import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families
from transformers import TokenizersBackend

from endpoints import scripted_endpoint
from parcels import Depot, parcel_rows, tuned_predictions
from servers import free_port
from support import chat
from trunktune.answers.decoding import Reply
from trunktune.commands.serve import batching, guard, request_log, routing
from trunktune.commands.serve.api_errors import ApiError
from trunktune.commands.serve.chat_questions import chat_question
from trunktune.commands.serve.deployment import Deployment
from trunktune.commands.serve.server import check_address, create_server, listen, run_server
from trunktune.config import RivalConfig, ServingConfig
from trunktune.contenders.fallback import Fallback
from trunktune.contenders.model import Model
from trunktune.data.personal.redactor import Redactor
from trunktune.data.questions import final_questions
from trunktune.errors import UserError
from trunktune.export.served_template import served_template
from trunktune.export.serving_rules import ServingRules
from trunktune.models.cascade import Cascade, CascadeManifest
from trunktune.models.stored import ModelManifest, TunedModel
from trunktune.prompts.encoding import Encoder
from trunktune.prompts.prompter import Prompter

CHAT = "/v1/chat/completions"
JSON = {"Content-Type": "application/json"}
TEST_ROWS = [*parcel_rows(range(200, 228), kinds=4, mistaken=2), {"q": "Why? ?!", "a": "van"}]
LIGHT = "parcel 1 is light"
TOOL = {"type": "function", "function": {"name": "track", "parameters": {"type": "object"}}}
CALL = {"name": "track", "arguments": {"parcel": "é7"}}
SURE = Reply("bike", tokens=2, prompt_tokens=9, confidence=0.9)
UNSURE = replace(SURE, confidence=0.3)
TOO_LONG = Reply("", "unanswerable", prompt_tokens=9000)
FAILED = Reply("", "unanswerable")
BIG = Reply("van", tokens=1, prompt_tokens=300)


@pytest.fixture(scope="module")
def depot(base_model, tmp_path_factory):
    return Depot(base_model, tmp_path_factory.mktemp("depot"))


@pytest.fixture(scope="module")
def labelled(depot):
    return depot.data(
        test=TEST_ROWS,
        validation=parcel_rows(range(300, 404)),
        prompt={"input": "Route: {q}\n"},
        answers={"type": "label"},
    )


@pytest.fixture(scope="module")
def model(depot, labelled):
    return Model(depot.train(labelled).path)


@pytest.fixture(scope="module")
def chat_model(model):
    """It passes for a model of free chats, and is only ever answered for by a script."""
    other = Model(model.path)
    patterns = other.stored.manifest.patterns.model_copy(update={"input": None, "output": None})
    manifest = other.stored.manifest.model_copy(update={"form": None, "patterns": patterns})
    other.stored = SimpleNamespace(manifest=manifest)
    return other


class ScriptedBatcher:
    """It replies with `reply`, or with the one for the question's text, and streams by letter."""

    waiting = 0

    def __init__(self, reply):
        self.reply = reply
        self.asked = []

    async def ask(self, model, questions, max_new_tokens, on_text):
        self.asked += questions
        if isinstance(self.reply, dict):
            return [self.reply[question.bare_text] for question in questions]
        for letter in self.reply.content[:-2] if on_text else "":
            on_text(letter)
            await asyncio.sleep(0)
        return [self.reply] * len(questions)


def fallback_with(ask):
    return SimpleNamespace(name="big", ask=ask)


@pytest.fixture
def serve(model):
    """Return a function that starts a server, and gives an OpenAI client with a plain one."""
    with ExitStack() as stack:

        def start(batcher=None, model=model, threshold=None, fallback=None, redact=(), **serving):
            batcher = batcher or stack.enter_context(closing(batching.Batcher()))
            redactor = Redactor.of(model.redactor.kinds, redact)
            deployment = Deployment(model, "parcels", "3", threshold, fallback, redactor)
            server = create_server(lambda: deployment, ServingConfig(**serving), batcher)
            listener = listen("localhost", 0)
            port = listener.getsockname()[1]
            thread = threading.Thread(target=server.run, args=([listener],))
            thread.start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            url = f"http://127.0.0.1:{port}"
            plain = stack.enter_context(httpx2.Client(base_url=url, verify=False, timeout=60))
            client = openai.OpenAI(
                base_url=f"{url}/v1", api_key="sk-old", max_retries=0, http_client=plain
            )
            return SimpleNamespace(client=client, http=plain, port=port)

        yield start


def ask(server, text=LIGHT, **parameters):
    messages = chat(text) if isinstance(text, str) else text
    return server.client.chat.completions.create(model="gpt-4o", messages=messages, **parameters)


def streamed(server, text=LIGHT, **parameters):
    """Return the completion that the `openai` package puts together from a stream."""
    messages = chat(text) if isinstance(text, str) else text
    with server.client.chat.completions.stream(
        model="gpt-4o", messages=messages, **parameters
    ) as stream:
        chunks = [event.chunk for event in stream if event.type == "chunk"]
        return stream.current_completion_snapshot, chunks


def counts(server):
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    return {
        (sample.name, *sorted(sample.labels.values())): sample.value
        for family in families
        for sample in family.samples
    }


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def error_of(response):
    error = response.json()["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    return response.status_code, error["param"]


def logged(folder):
    files = sorted(folder.iterdir())
    return [json.loads(line) for file in files for line in file.read_bytes().splitlines()]


def test_every_test_item_gets_its_evaluated_answer_and_confidence(serve, model, labelled):
    evaluated = list(tuned_predictions(model.stored, labelled).rows())
    records = TEST_ROWS
    assert len(evaluated) == len(records)
    by_text = {
        record["q"]: next(r for r in evaluated if record["q"] in r.prompt) for record in records
    }
    answers = [row.prediction for row in by_text.values()]
    confidences = pytest.approx([row.confidence for row in by_text.values()], abs=1e-4)
    assert set(answers) == {"van", "bike"}
    assert len({round(row.confidence, 2) for row in evaluated}) > 1
    server = serve()

    def as_before(text):
        return ask(server, chat("parcel 0", "jet", text, system="You route."), temperature=1.5)

    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(as_before, by_text))
    assert [reply.choices[0].message.content for reply in replies] == answers
    assert [reply.trunktune["confidence"] for reply in replies] == confidences
    predictions = server.http.post("/predict", json={"records": records}).json()["predictions"]
    assert [each["prediction"] for each in predictions] == answers
    assert [each["confidence"] for each in predictions] == confidences

    with pytest.raises(openai.BadRequestError) as refused:
        ask(server, "parcel " * 9000)
    assert refused.value.code == "context_length_exceeded"


def with_system(rows, system):
    return [row | {"s": system.format(**row)} for row in rows]


def as_chats(rows, system):
    return [{"messages": chat(row["q"], row["a"], system=system)} for row in rows]


ROWS = parcel_rows(range(8))
SYSTEM_COLUMN = {"data": {"columns": {"system": "s"}}}
NO_PATTERNS = {"prompt": {"input": None, "output": None}, "suffix": "jsonl"}


@pytest.mark.parametrize(
    ("rows", "changes"),
    [
        (ROWS, {"prompt": {"input": "Route: {q}\nBy: ", "system": "Be brief."}}),
        (ROWS, {"prompt": {"input": "<|im_start|>{q} Again: {q}."}}),
        (with_system(ROWS, "Depot 4."), SYSTEM_COLUMN),
        (with_system(ROWS, "Depot for {q}."), SYSTEM_COLUMN),
        (with_system(ROWS, "Oslo"), {"prompt": {"input": "{q}<|im_start|>To: {s}\n"}}),
        (as_chats(ROWS, "Depot 4."), NO_PATTERNS),
        (as_chats(ROWS, "Depot 4."), NO_PATTERNS | {"answers": {"type": "label"}}),
    ],
)
def test_a_request_gives_the_trained_prompt_as_the_exports_do(depot, rows, changes):
    data = depot.data(rows[:6], rows[6:], rows[:0], **changes)
    format = data.tokens.manifest.format_with(data.tokenizer)
    manifest = stored_manifest(data)
    rules = ServingRules.of(format, data.prompts)
    assert ServingRules.of_stored(manifest) == rules
    exported = TokenizersBackend.from_pretrained(format.tokenizer.path)
    exported.chat_template = served_template(format, rules)
    prompter = Prompter(Encoder(format))
    (question,) = final_questions(next(data.prompts.main_conversations("test")))
    trained = prompter.prompt(question).tolist()

    def ids_of(messages):
        return prompter.prompt(chat_question({"messages": messages}, manifest)).tolist()

    *system, user = question.history
    old_system = [{"role": "developer", "content": "Old text."}]
    texts = [user["content"], user["content"].strip()]
    if "{s}" not in (rules.pattern or ""):
        texts.append(question.bare_text)
    for text in texts:
        parts = [{"type": "text", "text": text[:4]}, {"type": "text", "text": text[4:]}]
        sent_system = old_system if rules.ignores_system else system
        assert ids_of([*sent_system, {"role": "user", "content": parts}]) == trained
    other = [{"role": "system", "content": "Old text."}, user]
    assert ids_of(other) == exported.apply_chat_template(
        other, add_generation_prompt=True, return_dict=False
    )
    control = exported.convert_tokens_to_ids("<|im_end|>")
    typed = user | {"content": user["content"].replace("parcel", "<|im_end|>")}
    assert ids_of([*system, typed]).count(control) == trained.count(control)
    if "{s}" in (rules.pattern or ""):
        with pytest.raises(ApiError, match=r"columns \['q', 's'\].*/predict"):
            ids_of(chat(LIGHT))


def stored_manifest(data):
    """Return what training would store about the requests, without training."""
    tokens = data.tokens.manifest
    fields = {name: getattr(tokens, name) for name in ("patterns", "form", "frame", "columns")}
    return ModelManifest.model_construct(**fields)


def test_a_completion_follows_the_protocol_and_the_schema(serve):
    server = serve(ScriptedBatcher(SURE))
    neutral = {"n": 1, "frequency_penalty": 0, "logprobs": False, "logit_bias": {}, "seed": 1}
    neutral |= {"user": "u", "stop": None, "tools": [], "response_format": {"type": "text"}}
    reply = ask(server, **neutral)
    openai.types.chat.ChatCompletion.model_validate(reply.to_dict())
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == ("bike", "stop")
    assert (reply.usage.prompt_tokens, reply.usage.total_tokens) == (9, 11)
    assert reply.trunktune == {"version": "3", "answered_by": "model", "confidence": 0.9}
    assert [each.id for each in server.client.models.list()] == ["parcels"]
    assert server.client.models.retrieve("openai/gpt-4o").id == "parcels"
    assert server.http.get("/health").json() == {"status": "ok", "version": "3"}

    predictions = server.http.post("/predict", json={"records": [LIGHT, {}, {"q": LIGHT}]}).json()
    assert [each["prediction"] for each in predictions["predictions"]] == ["bike", "", "bike"]
    schema = server.http.get("/openapi.json").json()
    for name, body in (("ChatCompletion", reply.to_dict()), ("Predictions", predictions)):
        jsonschema.validate(body, schema | {"$ref": f"#/components/schemas/{name}"})


def test_a_stream_adds_up_to_the_whole_completion(serve, chat_model):
    batcher = ScriptedBatcher(Reply("One, two.\u2028 END three", "token_limit", 7, prompt_tokens=5))
    server = serve(batcher, chat_model)
    for stop, text, reason in (
        (None, batcher.reply.text, "length"),
        (["x", "END"], "One, two.\u2028 ", "stop"),
        ("One", "", "stop"),
    ):
        whole, chunks = streamed(server, stop=stop, stream_options={"include_usage": True})
        for reply in (whole, ask(server, stop=stop)):
            assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == (
                text,
                reason,
            )
            assert reply.usage.total_tokens == 12
        assert len(chunks) > len(text) / 2
        assert chunks[-1].choices == []
        assert chunks[-1].trunktune["answered_by"] == "model"
    _, chunks = streamed(server)
    assert chunks[-1].usage is None
    assert chunks[-1].trunktune["version"] == "3"


def test_a_stream_fails_if_its_text_turns_out_to_have_been_reasoning(serve, chat_model):
    async def reason(model, questions, max_new_tokens, on_text):
        on_text("Let me see")
        return [Reply("It goes by van.", reasoning="Let me see.")]

    server = serve(SimpleNamespace(ask=reason, waiting=0), chat_model)
    with pytest.raises(openai.APIError, match="without `stream`"):
        list(ask(server, stream=True))


def test_tool_calls_go_out_and_come_back(serve, chat_model):
    batcher = ScriptedBatcher(Reply("<calls>", calls=(CALL, CALL)))
    server = serve(batcher, chat_model)
    whole, _ = streamed(server, extra_body={"tools": [TOOL]})
    reply = ask(server, tools=[TOOL], tool_choice="auto")
    for (choice,) in (whole.choices, reply.choices):
        assert choice.finish_reason == "tool_calls"
        assert not choice.message.content
        first, second = choice.message.tool_calls
        assert json.loads(second.function.arguments) == CALL["arguments"]
        assert first.id != second.id

    result = {"role": "tool", "tool_call_id": second.id, "content": "In Oslo."}
    history = [*chat(LIGHT, system="Mine."), reply.choices[0].message, result]
    one = ask(server, history, tools=[TOOL], parallel_tool_calls=False)
    assert len(one.choices[0].message.tool_calls) == 1
    conversation = batcher.asked[-1].conversation
    system, _, calling, answering, _ = conversation.messages
    assert (system.content, conversation.tools) == ("Mine.", [TOOL])
    assert calling.tool_calls[0]["function"] == CALL
    assert (answering.name, answering.content) == ("track", "In Oslo.")
    assert not ask(server, tools=[TOOL], tool_choice="none").choices[0].message.tool_calls
    assert not batcher.asked[-1].conversation.tools


def test_what_cannot_be_honoured_is_refused_by_name(serve):
    server = serve(ScriptedBatcher(SURE))
    image = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "x"}}]}
    call = {"id": "1", "function": {"name": "track", "arguments": "{broken"}}
    calling = [*chat(LIGHT), {"role": "assistant", "tool_calls": [call]}, *chat(LIGHT)]
    for fields, name in [
        *(({key: 2}, key) for key in ("n", "presence_penalty", "top_logprobs", "colour")),
        ({"logprobs": True}, "logprobs"),
        ({"logit_bias": {"7": 100}}, "logit_bias"),
        ({"tool_choice": TOOL}, "tool_choice"),
        ({"tools": [TOOL]}, "tools"),
        ({"functions": [TOOL["function"]]}, "functions"),
        ({"modalities": ["audio"]}, "modalities"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"stream": "yes"}, "stream"),
        ({"response_format": {"type": "json_object"}}, "response_format"),
        ({"response_format": {"type": "json_object"}, "stream": True}, "response_format"),
        ({"messages": [image]}, "messages[0].content[0]"),
        ({"messages": [{"content": "x"}]}, "messages[0].role"),
        *(({"messages": each}, "messages") for each in ([], chat(" "), chat("a", "b"), calling)),
        ({"messages": chat(system="Alone.")}, "messages"),
        ({"tools": [TOOL | {"function": {"name": ""}}]}, "tools[0].function.name"),
        ({"messages": [{"role": "tool"}], "audio": None, "n": None}, "messages"),  # schemathesis
    ]:
        response = server.http.post(CHAT, json={"messages": chat(LIGHT)} | fields)
        assert error_of(response) == (400, name), fields
        assert name in response.json()["error"]["message"]
    for records in ([{"other": 1}], [{"": {"\0": [None]}}], [1], [LIGHT] * 257, None):
        status, name = error_of(server.http.post("/predict", json={"records": records}))
        assert (status, name[:7]) == (400, "records")
    assert error_of(server.http.post("/chat/completions", json={}))[0] == 404
    assert error_of(server.http.get(CHAT))[0] == 405


def test_a_response_format_passes_where_the_answer_fits_it(serve, chat_model):
    server = serve(
        ScriptedBatcher(Reply('{"by": "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa!"}')), chat_model
    )

    def status_for(schema):
        wanted = {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}}
        body = {"messages": chat(LIGHT), "response_format": wanted}
        return server.http.post(CHAT, json=body).status_code

    assert ask(server, response_format={"type": "json_object"}).choices[0].finish_reason == "stop"
    assert status_for({"required": ["by"], "properties": {"by": {"pattern": "^(a+)+$"}}}) == 200
    doubling = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)}
    for schema in (
        {"required": ["to"]},
        {"type": 7},
        {"$ref": "#"},
        {"$ref": "#/$defs/0", "$defs": doubling | {"40": {}}},
        {"$ref": f"http://127.0.0.1:{server.port}/health"},
    ):
        assert status_for(schema) == 400
    assert ("trunktune_requests_total", "/health", "200") not in counts(server)


def test_doubtful_and_long_questions_go_to_the_fallback(serve):
    replies = {"sure": SURE, "unsure": UNSURE, "long": TOO_LONG}
    replies |= {f"{text}, down": reply for text, reply in replies.items()}
    asked = []

    def answer(question):
        asked.append(question.bare_text)
        return FAILED if "down" in question.text else BIG

    server = serve(
        ScriptedBatcher(replies), threshold=0.9, fallback=fallback_with(answer), sample=1
    )
    predictions = server.http.post("/predict", json={"records": list(replies)}).json()[
        "predictions"
    ]
    assert [
        (each["prediction"], each["answered_by"], each.get("below_threshold"), "error" in each)
        for each in predictions
    ] == [
        ("bike", "model", None, False),
        ("van", "big", None, False),
        ("van", "big", None, False),
        ("bike", "model", None, False),
        ("bike", "model", True, False),
        ("", "model", True, True),
    ]
    assert sorted(asked) == ["long", "long, down", "unsure", "unsure, down"]  # No log, no sample.
    assert counts(server)["trunktune_answers_total", "3", "big", "false"] == 2
    assert counts(server)[("trunktune_fallback_failures_total",)] == 2
    whole, chunks = streamed(server, "unsure")
    assert whole.choices[0].message.content == "van"
    assert chunks[-1].trunktune == {"version": "3", "answered_by": "big", "confidence": 0.3}
    assert error_of(server.http.post(CHAT, json={"messages": chat("long, down")}))[0] == 502
    alone = serve(ScriptedBatcher(UNSURE), threshold=0.9)
    assert ask(alone).trunktune["below_threshold"] is True


def test_the_fallback_gets_nothing_of_the_caller_but_the_question(serve, model):
    with scripted_endpoint(lambda _: "**Van**") as big:
        rival = RivalConfig(endpoint=big.config, system="Route it.")
        stored = CascadeManifest(
            threshold=0.5, fallback="big", rival=rival, form=model.spec.format.form, token_limit=512
        )
        fallback = Fallback(Cascade.write(stored), None)
        server = serve(ScriptedBatcher(UNSURE), threshold=0.5, fallback=fallback)
        messages = chat("parcel 0", "jet", LIGHT, system="Old text.")
        reply = ask(server, messages, temperature=1, extra_headers={"X-Mine": "sk-old"})
        assert (reply.choices[0].message.content, reply.trunktune["answered_by"]) == ("van", "big")
        fallback.ask(model.questions_of([LIGHT])[0])
    served, direct = big.requests
    assert served == direct
    assert "sk-old" not in str(big.headers)


def test_a_hanging_fallback_holds_up_nobody_else_and_gathers_no_work(serve, monkeypatch):
    monkeypatch.setattr(routing, "MAX_FALLBACK_CALLS", 2)
    monkeypatch.setattr(routing, "MAX_FALLBACK_WAITING", 1)
    released = threading.Event()
    calls = []

    def hang(question):
        calls.append(question)
        released.wait(60)
        return BIG

    batcher = ScriptedBatcher({"sure": SURE, "unsure": UNSURE})
    server = serve(batcher, threshold=0.5, fallback=fallback_with(hang))
    with ThreadPoolExecutor(3) as pool:
        waiting = [pool.submit(ask, server, "unsure") for _ in range(3)]
        until(lambda: counts(server)[("trunktune_at_fallback",)] == 3 and len(calls) >= 2)
        assert ask(server, "sure").trunktune["answered_by"] == "model"
        assert ask(server, "unsure").trunktune["below_threshold"]
        assert len(calls) == 2
        released.set()
    assert [each.result().trunktune["answered_by"] for each in waiting] == ["big"] * 3
    released.clear()
    monkeypatch.setattr(routing, "FALLBACK_SECONDS", 0.01)
    assert all(ask(server, "unsure").trunktune["below_threshold"] for _ in range(4))
    assert len(calls) <= 5
    released.set()


def test_the_log_is_private_whole_and_says_who_answered(serve, tmp_path, monkeypatch, caplog):
    folder = tmp_path / "served"
    settings = {"threshold": 0.5, "fallback": fallback_with(lambda _: BIG), "log": str(folder)}
    plain = serve(ScriptedBatcher(SURE), sample=0, **settings)
    sampling = serve(ScriptedBatcher(SURE), sample=1, **settings)
    reply = ask(plain, chat(LIGHT, system="Old."))
    (entry,) = logged(folder)
    assert entry["request"] == {"model": "gpt-4o", "messages": chat(LIGHT, system="Old.")}
    assert entry["response"] == reply.to_dict()
    assert entry["trunktune"] == reply.trunktune | {
        "sampled": False,
        "model_answer": "bike",
        "fallback_answer": None,
    }
    streamed(sampling)
    sampling.http.post("/predict", json={"records": [{"q": LIGHT}]})
    sampled = [each for each in logged(folder) if each["trunktune"]["sampled"]]
    assert [each["trunktune"].get("record") for each in sampled] == [None, {"q": LIGHT}]
    for each in sampled:
        assert each["request"]["messages"] == chat(LIGHT)
        assert each["response"]["choices"][0]["message"]["content"] == "van"
        assert each["response"]["usage"]["prompt_tokens"] == 300
        assert (each["trunktune"]["model_answer"], each["trunktune"]["answered_by"]) == (
            "bike",
            "big",
        )
    files = list(folder.iterdir())
    assert [path.stat().st_mode & 0o777 for path in (folder, *files)] == [0o700, 0o600, 0o600]
    assert not any(b"sk-old" in file.read_bytes() for file in files)

    class FillingFile(io.FileIO):
        def write(self, line):
            super().write(line[:10])
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(request_log, "open", lambda path, *_, **__: FillingFile(path, "a"), False)
        assert [ask(plain).choices[0].message.content for _ in range(2)] == ["bike"] * 2
    ask(plain)
    assert len(logged(folder)) == 4
    assert caplog.text.count("No space left") == 1


def test_the_model_its_fallback_and_the_log_get_redacted_text(serve, model, tmp_path):
    folder = shutil.copytree(model.path, tmp_path / "model")
    TunedModel.seal(folder, model.stored.manifest.model_copy(update={"redact": ["card"]}))
    redacting = Model(folder)
    text = "parcel 4111 1111 1111 1111 of jane@example.com"
    (typed,), (trained,) = (
        model.questions_of([each]) for each in (text, text[:7] + "[CARD]" + text[26:])
    )
    assert redacting.prompt_for(typed).tolist() == model.prompt_for(trained).tolist()

    batcher = ScriptedBatcher(UNSURE)
    passed_on = []
    fallback = fallback_with(lambda question: passed_on.append(question.text) or BIG)
    server = serve(batcher, redacting, 0.5, fallback, redact=["email"], log=str(tmp_path / "log"))
    ask(server, text, user="jane@example.com")
    streamed(server, text)
    server.http.post("/predict", json={"records": [{"q": text, "card": 4111111111111111}]})
    assert [question.text for question in batcher.asked] == [trained.text] * 3
    assert passed_on == ["Route: parcel [CARD] of [EMAIL]\n"] * 3
    entries = [str(entry) for entry in logged(tmp_path / "log")]
    assert ["parcel [CARD] of [EMAIL]" in entry for entry in entries] == [True] * 3
    assert not any("1111 " in entry or "111111" in entry or "jane" in entry for entry in entries)


def test_a_slow_redaction_holds_up_no_other_request(serve, tmp_path, monkeypatch):
    server = serve(ScriptedBatcher(SURE), redact=["phone"], log=str(tmp_path))
    has_begun, may_end = threading.Event(), threading.Event()
    was_released = []

    def slow_text(self, text, column=""):
        if text == "parcel slow" and not has_begun.is_set():
            has_begun.set()
            was_released.append(may_end.wait(20))
        return text

    monkeypatch.setattr(Redactor, "text", slow_text)
    slow = threading.Thread(target=ask, args=(server, "parcel slow"))
    slow.start()
    assert has_begun.wait(20)
    ask(server, "parcel 1")
    may_end.set()
    slow.join()
    assert was_released == [True]
    assert len(logged(tmp_path)) == 2


def test_a_log_has_a_random_sample_by_default(serve, tmp_path):
    fallback = fallback_with(lambda _: BIG)
    server = serve(ScriptedBatcher(SURE), threshold=0.5, fallback=fallback, log=str(tmp_path))
    for _ in range(2):
        server.http.post("/predict", json={"records": [LIGHT] * 250})
    assert 2 < sum(entry["trunktune"]["sampled"] for entry in logged(tmp_path)) < 60


def test_another_address_needs_a_key_and_a_port_must_be_free(monkeypatch, tmp_path):
    for host in ("127.0.0.1", "localhost", "::1"):
        check_address(ServingConfig(), host)
    for host in ("0.0.0.0", "::", "", "localhost.example"):
        with pytest.raises(UserError, match="api_key_env"):
            check_address(ServingConfig(), host)
    keyed = ServingConfig(api_key_env="SERVE_KEY")
    monkeypatch.setenv("SERVE_KEY", " ")
    with pytest.raises(UserError, match="SERVE_KEY"):
        check_address(keyed, "127.0.0.1")
    monkeypatch.setenv("SERVE_KEY", "secret")
    check_address(keyed, "0.0.0.0")
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match=r"serving\.log"):
        check_address(ServingConfig(log=str(tmp_path / "file")), "127.0.0.1")
    with listen("127.0.0.1", 0) as taken, pytest.raises(UserError, match="in use"):
        run_server(None, ServingConfig(), "127.0.0.1", taken.getsockname()[1])


def test_only_callers_with_the_key_are_served(serve, monkeypatch):
    monkeypatch.setenv("SERVE_KEY", "secret\n")
    server = serve(ScriptedBatcher(SURE), api_key_env="SERVE_KEY")
    with pytest.raises(openai.AuthenticationError):
        ask(server)
    for path in ("/metrics", "/v1/models", "/openapi.json"):
        assert error_of(server.http.get(path, headers={"Authorization": b"Bearer \xe9"}))[0] == 401
    assert server.http.get("/health").status_code == 200
    server.client.api_key = "secret"
    assert (
        ask(server, extra_headers={"Host": "models.example"}).choices[0].message.content == "bike"
    )


def test_web_pages_and_unreasonable_bodies_are_refused(serve, monkeypatch):
    batcher = ScriptedBatcher(SURE)
    server = serve(batcher)
    body = json.dumps({"messages": chat(LIGHT)}).encode()
    for content, headers, status in [
        (body, JSON | {"Host": f"rebound.example:{server.port}"}, 403),
        (body, JSON | {"Host": "["}, 403),
        (body, {"Content-Type": "text/plain"}, 415),
        (body, {}, 415),
        (body + b" " * guard.MAX_BODY_BYTES, JSON, 413),
        (iter([body, *[b" " * 2**16] * 16]), JSON, 413),
        *((text, JSON, 400) for text in (b"", b"{", b"[]", b"null", b"\xff", b"[" * 100_000)),
        (body.replace(b"light", b"\\ud83d"), JSON, 400),
        (body[:-1] + b', "metadata": {"a": NaN}}', JSON, 400),
        (body[:-1] + b', "metadata": {"a": %b}}' % (b"[" * 70 + b"]" * 70), JSON, 400),
    ]:
        assert error_of(server.http.post(CHAT, content=content, headers=headers))[0] == status
    assert not batcher.asked
    preflight = server.http.options(CHAT, headers={"Origin": "https://page.example"})
    assert "access-control-allow-origin" not in preflight.headers
    assert server.http.post(CHAT, content=b"\xef\xbb\xbf" + body, headers=JSON).status_code == 200

    monkeypatch.setattr(guard, "BODY_SECONDS", 0.01)
    for length, status in ((10**12, 413), (10, 408)):  # Neither body is ever sent.
        with closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
            connection.request("POST", CHAT, headers=JSON | {"Content-Length": str(length)})
            assert connection.getresponse().status == status


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_is_refused_and_a_caller_who_leaves_frees_its_place(
    serve, model, monkeypatch, stream
):
    monkeypatch.setattr(batching, "MAX_WAITING", 1)
    is_busy, released = threading.Event(), threading.Event()
    prompt_for = model.prompt_for

    def slowly(question):
        is_busy.set()
        released.wait(60)
        return prompt_for(question)

    monkeypatch.setattr(model, "prompt_for", slowly)
    server = serve()
    body = {"messages": chat(LIGHT), "stream": stream}
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(ask, server)
        is_busy.wait(60)
        with closing(http.client.HTTPConnection("127.0.0.1", server.port)) as leaving:
            leaving.request("POST", CHAT, json.dumps(body), JSON)
            until(lambda: counts(server)[("trunktune_waiting",)] == 1)
            with pytest.raises(openai.RateLimitError):
                ask(server, stream=stream)
        until(lambda: counts(server)[("trunktune_waiting",)] == 0)
        released.set()
    assert first.result().choices[0].message.content == "bike"
    assert counts(server)["trunktune_requests_total", CHAT, "499"] == 1


def test_a_failure_is_reported_without_the_prompt(serve, chat_model, caplog):
    async def fail(model, questions, max_new_tokens, on_text):
        if on_text:
            on_text("Half")
        raise ValueError(questions[0].text)

    server = serve(SimpleNamespace(ask=fail, waiting=0), chat_model)
    with pytest.raises(openai.InternalServerError):
        ask(server)
    chunks = ask(server, stream=True)
    assert [next(chunks).choices[0].delta.content for _ in range(2)] == ["", "Half"]
    with pytest.raises(openai.APIError, match="failed to answer"):
        next(chunks)
    assert caplog.text.count("failed with ValueError") == 2
    assert LIGHT not in caplog.text


def test_sigterm_finishes_the_requests_in_flight(model, capsys):
    port = free_port()

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    def answer_after_the_signal(question):
        signal.raise_signal(signal.SIGTERM)
        until(lambda: not is_listening())
        return BIG

    def call():
        until(is_listening)
        return httpx2.post(
            f"http://127.0.0.1:{port}/predict", json={"records": [LIGHT]}, timeout=60
        )

    deployment = Deployment(model, "parcels", None, 2.0, fallback_with(answer_after_the_signal))
    with ThreadPoolExecutor(1) as pool:
        response = pool.submit(call)
        run_server(lambda: deployment, ServingConfig(), "127.0.0.1", port)
    assert response.result().json()["predictions"][0]["answered_by"] == "big"
    assert f"http://127.0.0.1:{port}" in capsys.readouterr().out
