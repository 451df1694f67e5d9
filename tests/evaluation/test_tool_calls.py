"""Every turn of a chat is scored, and tool calls are compared by what they say."""

import json
from dataclasses import replace

import pytest

import trunktune
from chat_templates import TEMPLATES, prepared
from endpoints import completer_for, completion, judged_texts, scripted_endpoint
from parcels import Depot, job_inputs, rival_predictions
from support import chat, conversation_of, write_rows
from trunktune.answers.decoding import Decoder, Reply
from trunktune.contenders.completer import comparable_text, reference_text
from trunktune.errors import UserError
from trunktune.evaluation.items import gather_items, independent_groups, load_items
from trunktune.flow.derived import evaluation_settings
from trunktune.flow.evaluate import evaluate_jobs
from trunktune.flow.jobs import list_jobs
from trunktune.flow.suite_cases import find_slices
from trunktune.metrics import METRICS
from trunktune.metrics.metric import Attempt, Evidence
from trunktune.metrics.tool_calls import call_outcome

TOOLS = [
    {"name": name, "description": "A.", "parameters": {"type": "object", "properties": {}}}
    for name in ("find", "send")
]
FIND = {"name": "find", "arguments": {"id": 1, "to": {"city": "Oslo", "zip": "1"}}}
SEND = {"name": "send", "arguments": {}}
CHATS = {"suffix": "jsonl", "prompt": {"input": None, "output": None, "max_length": 2000}}
BY_CALLS = {"metrics": ["tool_call_match", "tool_name_match"], "max_new_tokens": 2}


def calling(*calls, content=""):
    tool_calls = [{"type": "function", "function": call} for call in calls]
    return {"role": "assistant", "content": content, "tool_calls": tool_calls}


def item_due(*calls):
    messages = [*chat("Where is it?"), calling(*calls, content="" if calls else "Here.")]
    (item,) = gather_items([conversation_of(messages, TOOLS)], None, 0)
    return item


def hermes(*calls):
    texts = [call if isinstance(call, str) else json.dumps(call) for call in calls]
    return "\n".join(f"<tool_call>\n{text}\n</tool_call>" for text in texts)


def find(**changes):
    return FIND | {"arguments": FIND["arguments"] | changes}


def tracking_chats(numbers):
    """Return chats of three answers: a question back, a call, and the tool's result in words."""
    return [
        {
            "messages": [
                *chat(f"I miss parcel {number}.", "Shall I look?", "Yes."),
                calling({"name": "find", "arguments": {"id": number}}),
                {"role": "tool", "content": "Oslo"},
                {"role": "assistant", "content": "It is in Oslo."},
            ],
            "tools": TOOLS,
            "shop": "north" if number % 2 else "south",
            "old": "It is in Oslo.",
        }
        for number in numbers
    ]


@pytest.fixture
def depot(base_model, tmp_path):
    return Depot(base_model, tmp_path)


@pytest.mark.parametrize(
    ("text", "due", "outcome"),
    [
        (hermes(FIND), [FIND], "right_call"),
        ("Let me see. " + hermes(find(id=1.0)), [FIND], "right_call"),
        (
            hermes({"arguments": {"to": {"zip": "1", "city": "Oslo"}, "id": 1}, "name": "find"}),
            [FIND],
            "right_call",
        ),
        (hermes(SEND, FIND), [FIND, SEND], "right_call"),
        (hermes(find(id="</tool_call>")), [find(id="</tool_call>")], "right_call"),
        ("Any other words.", [], "rightly_no_call"),
        (hermes(find(id=True)), [FIND], "wrong_arguments"),
        (hermes(find(id="1")), [FIND], "wrong_arguments"),
        (hermes(find(id=[1, 2])), [find(id=[2, 1])], "wrong_arguments"),
        (hermes(find(extra=1)), [FIND], "wrong_arguments"),
        (hermes(SEND), [FIND], "wrong_tool"),
        ("Here.", [FIND], "missed_call"),
        (hermes(FIND), [FIND, FIND], "missed_call"),
        (hermes(FIND), [], "needless_call"),
        (hermes(FIND, SEND), [FIND], "needless_call"),
        (hermes('{"name": "find", "arguments": {"id": }}'), [], "malformed_call"),
        (hermes(FIND) + "<tool_call>", [FIND], "malformed_call"),
        (hermes({"name": "find", "arguments": [1]}), [FIND], "malformed_call"),
    ],
)
def test_each_answer_has_one_outcome_from_which_both_metrics_follow(text, due, outcome):
    reply = Reply(text).with_hermes_calls()
    attempt = Attempt(text, [], calls=reply.calls, has_malformed_call=reply.has_malformed_call)
    evidence = Evidence(None, [item_due(*due)], [attempt])
    assert call_outcome(attempt, item_due(*due)) == outcome
    is_right = outcome.startswith("right")
    assert METRICS["tool_call_match"].measure(evidence).tolist() == [[is_right, 1]]
    has_names = is_right or outcome == "wrong_arguments"
    assert METRICS["tool_name_match"].measure(evidence).tolist() == [[has_names, 1]]


@pytest.mark.parametrize("name", ["gemma4", "gptoss", "lfm2_2_5", "llama3_1", "qwen3"])
def test_every_notation_gives_the_same_text_and_half_a_call_is_malformed(name):
    encoder, _ = prepared(next(path for path in TEMPLATES if path.stem == name), "no_bos")

    def reply_to(item, left_out=0):
        (turn,) = encoder.turns(item.first.conversation)
        ids = turn.target.tolist()
        return Decoder(encoder).reply(
            turn.prompt, ids[: len(ids) - left_out], None, item.first.conversation.tools
        )

    item = item_due(FIND)
    whole = reply_to(item)
    assert comparable_text(whole, item) == reference_text(item.first) == hermes(FIND)
    assert not whole.has_malformed_call and not reply_to(item_due()).has_malformed_call
    half = reply_to(item, left_out=whole.tokens // 3)
    assert half.has_malformed_call and not half.calls


def test_the_turns_of_a_chat_stay_in_one_group():
    unlearnt = {"role": "assistant", "content": "A bad answer.", "weight": 0}
    chats = [
        [{"role": "assistant", "content": "Welcome."}, *chat("Hello", "a", "b", "c")],
        chat("Hi", "a", "b", "c"),
        chat("Hi!", "a", "other", "d"),
        [*chat("Hey"), unlearnt, *chat("Again", "e")],
    ]
    items = gather_items(map(conversation_of, chats), None, 0, turns="all")
    assert [item.first.reference for item in items] == ["a", "c", "a", "c", "a", "d", "e"]
    for item in items:
        conversation = item.first.conversation
        conversation.group = conversation.first_prompt()
    assert independent_groups(items, "prompt") == [*["Hello"] * 2, *["Hi"] * 4, "Hey"]


def test_only_chats_with_calls_are_scored_whole_by_default(depot):
    plain = [{"messages": chat(f"Parcel {n}?", "Which?", "Mine.", "Gone.")} for n in range(9)]
    for rows, default in [(tracking_chats(range(9)), 3), (plain, 1)]:
        prompts = depot.data(rows[:5], rows[5:], **CHATS).prompts
        counts = [len(load_items(prompts, "test", None, 0, turns)) for turns in (None, "last")]
        assert counts == [4 * default, 4]
        assert len(load_items(prompts, "test", 7, 0, "all")) == 7
    with pytest.raises(UserError, match="tool_call_match needs chats with tools"):
        _ = job_inputs(depot.data(plain[:5], plain[5:], evaluation=BY_CALLS, **CHATS)).evaluator


def tracking_endpoint(request):
    """Be right, except on the chats of parcels 100 to 104, which each get another mistake."""
    messages = request["messages"]
    number = int(messages[0]["content"].split()[-1].rstrip("."))
    function = {"name": "find", "arguments": json.dumps({"id": float(number)})}
    mistakes = {
        100: {"name": "send", "arguments": ""},
        101: function | {"arguments": '{"id": 0}'},
        102: function | {"arguments": '{"id": '},
    }
    calls = messages[-1]["content"] == "Yes." and number != 103
    if calls or (number == 104 and messages[-1]["role"] == "tool"):
        call = {"id": "1", "type": "function", "function": mistakes.get(number, function)}
        return completion(None, "tool_calls", tool_calls=[call])
    return "Other words."


def test_a_whole_evaluation_of_chats_with_tools(depot, tmp_path):
    suite = write_rows(tmp_path / "suite.jsonl", tracking_chats([0, 500]))
    test = tracking_chats([*range(100, 131), 1])  # The last chat is trained on too.
    with scripted_endpoint(tracking_endpoint) as server:
        evaluation = BY_CALLS | {
            "slice_by": "shop",
            "rivals": {"big": {"endpoint": server.config}, "old": {"column": "old"}},
            "suites": {"known": {"source": str(suite), "floor": 0.5}},
        }
        data = depot.data(
            tracking_chats(range(8)),
            test,
            data={"validation_fraction": 0},
            training={"max_steps": 1},
            evaluation=evaluation,
            **CHATS,
        )
        model = depot.train(data)
        inputs = replace(job_inputs(data, model), cache_folder=str(tmp_path / "cache"))
        slices = find_slices(data.prompts, ["shop"], evaluation_settings(data.config))
        report = evaluate_jobs(data.config, list_jobs(data.config), inputs, data.suites, slices)
        sent = list(server.requests)
        again = rival_predictions("big", data, tmp_path / "cache")
        assert len(server.requests) == len(sent) + 1  # One request checks the cache.

    results = report.manifest
    verdict = results.verdict
    assert (results.items, verdict.items, verdict.conversations) == (96, 93, 31)
    assert verdict.seen_items == 3
    assert results.tool_calls["big"].model_dump() == {
        "turns": 93,
        "due": 31,
        "right_call": 27,
        "rightly_no_call": 61,
        "wrong_tool": 1,
        "wrong_arguments": 1,
        "missed_call": 1,
        "needless_call": 1,
        "malformed_call": 1,
    }
    assert [results.metrics["big"][name] for name in BY_CALLS["metrics"]] == [88 / 93, 89 / 93]
    assert again.manifest.scores["tool_call_match"] == 91 / 96
    assert results.metrics["constant"]["tool_call_match"] == 2 / 3
    assert "never calling a tool" in verdict.matches["constant"].reason
    assert "answers only the last turn" in verdict.matches["old"].reason
    assert [each.items for each in results.slices] == [45, 48]
    assert 'id="tool_calls"' in report.page and "row 1, answer 2" in report.page

    assert all([tool["function"] for tool in request["tools"]] == TOOLS for request in sent)
    assert {len(request["messages"]) for request in sent} == {1, 3, 5}
    (known,) = report.lines("suites")
    assert (known["cases"], known["trained"]) == (6, [])
    assert data.counts["train"]["dropped"]["in_suite"] == 3


def test_a_version_in_another_notation_is_compared_judged_and_asked(depot, monkeypatch, caplog):
    splits = tracking_chats(range(4)), tracking_chats([100, 101])
    settings = CHATS | {"training": {"max_steps": 1}, "data": {"validation_fraction": 0}}
    template = next(path for path in TEMPLATES if path.stem == "qwen3_5_nothink")
    prompt = CHATS["prompt"] | {"template": str(template)}
    old = depot.model(*splits, **settings | {"prompt": prompt})
    with scripted_endpoint(lambda request: "tie") as server:
        evaluation = BY_CALLS | {"metrics": ["exact_match"], "judge": {"endpoint": server.config}}
        data = depot.data(*splits, evaluation=evaluation, **settings)
        inputs = replace(job_inputs(data, depot.train(data), old), cache_folder=str(old.path))
        jobs = list_jobs(data.config, inputs.deployed)
        verdict = evaluate_jobs(data.config, jobs, inputs, {}).manifest.verdict
    assert (verdict.against, verdict.items, verdict.left_out_items) == ("version 1", 6, 0)
    judged = {judged_texts(request)[0] for request in server.requests}
    assert len(judged) == 6 and all(text.startswith('Tools: [{"name": "find"') for text in judged)

    model = trunktune.Model(old.path)
    encoder = model.prompter.encoder
    (turn,) = encoder.turns(item_due(FIND, SEND).first.conversation)
    call = turn.target.tolist()
    words = [*encoder.vocabulary.encode("Here.").tolist(), encoder.eos_id]
    written = [call, [*call[:20], encoder.eos_id], words, words]
    monkeypatch.setattr(model, "generate_ids", lambda *arguments: written)
    record = {"messages": chat("Where is it?")}
    answers = model.predict([*[record | {"tools": TOOLS}] * 3, record])
    assert [answer.get("tool_calls") for answer in answers] == [[FIND, SEND], [], [], None]
    assert "<function=find>" in answers[0]["prediction"]
    assert "1 records have a malformed tool call" in caplog.text


def test_an_endpoint_gets_a_result_for_every_call(tmp_path):
    messages = [*chat("Both."), calling(FIND, SEND), {"role": "tool", "content": "Oslo"}]
    messages += chat("And?", "Done.")
    (item,) = gather_items([conversation_of(messages, TOOLS)], None, 0)
    completer = completer_for({"url": "http://127.0.0.1/v1", "model": "big"}, tmp_path)
    _, calls, *results, last = completer.request(item.first)["messages"]
    ids = [call["id"] for call in calls["tool_calls"]]
    assert [(each["tool_call_id"], each["content"]) for each in results] == [
        (ids[0], "Oslo"),
        (ids[1], ""),
    ]
    assert last["content"] == "And?"
