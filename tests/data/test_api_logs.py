"""Each vendor's log gives the same chats, and what must not be learnt is left out and counted."""

import csv
import json

import pytest
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

import api_logs as logs
from api_logs import SYSTEM, at, openai_entry, served_entry, write_log
from reading import TABLE, conversations, load, notes, read
from trunktune.config import PatternConfig, SourceConfig
from trunktune.data.cells import as_text
from trunktune.data.record_questions import read_source_questions
from trunktune.errors import UserError

PAIRS = [("Where is my card, café?", "card_arrival"), ('{"amount": 5}', '{"refund": true}')]


def chat(question, answer, system=SYSTEM):
    return [("system", system)] * bool(system) + [("user", question), ("assistant", answer)]


def http_entry(question, answer, time):
    request = {"headers": {"Authorization": "SECRET"}, "body": logs.chat_request(question)}
    response = {"status_code": 200, "body": json.dumps(logs.completion(answer, time))}
    return {"req": request, "res": response}


def flat_entry(question, answer, time):
    return logs.chat_request(question) | {"response": logs.completion(answer, time)}


def streamed_entry(question, answer, time):
    whole = logs.completion(answer, time) | {"object": "chat.completion.chunk"}
    deltas = [{"delta": {"content": answer[:4]}}, {"delta": {"content": answer[4:]}}]
    chunks = [whole | {"choices": [each]} for each in (*deltas, {"finish_reason": "stop"})]
    events = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"
    return {"request": logs.chat_request(question, stream=True), "response": events}


def sampled_entry(question, answer, time):
    return served_entry(question, "wrong", answer, sampled=True, time=time)


def save(path, entries):
    if path.suffix == ".jsonl":
        return write_log(path, entries)
    with path.open("w", newline="", encoding="utf-8") as file:
        if path.suffix == ".json":
            json.dump({"data": entries, "meta": {"page": 1}}, file)
        else:
            writer = csv.DictWriter(file, list(entries[0]))
            writer.writeheader()
            writer.writerows({key: as_text(cell) for key, cell in row.items()} for row in entries)
    return path


def test_the_builders_write_what_openais_own_types_accept():
    assert ChatCompletion.model_validate(logs.completion("a")).choices[0].message.content == "a"
    assert Response.model_validate(logs.responses_entry("q", "a")["response"]).output_text == "a"


@pytest.mark.parametrize("suffix", ["jsonl", "json", "csv"])
@pytest.mark.parametrize(
    "build",
    [
        *(openai_entry, http_entry, flat_entry, streamed_entry, sampled_entry),
        *(logs.responses_entry, logs.anthropic_entry),
        *(logs.litellm_payload, logs.litellm_spend_log),
        *(logs.langfuse_observation, logs.langfuse_blob_row),
    ],
)
def test_every_kind_of_log_gives_the_same_chats_times_and_tokens(tmp_path, build, suffix):
    entries = [build(*pair, at(days=day)) for day, pair in enumerate(PAIRS)]
    path = save(tmp_path / f"log.{suffix}", entries)
    assert read(path) == read(path, format="api_log") == [chat(*pair) for pair in PAIRS]
    records, prompts = load(path)
    rows = [each.rows[0] for each in prompts.conversations("train")]
    assert [row["timestamp"] for row in rows] == [at(days=day).isoformat() for day in (0, 1)]
    assert {(row["logged_prompt_tokens"], row["logged_answer_tokens"]) for row in rows} == {
        (400, 3)
    }
    assert "SECRET" not in (records.path / "train.jsonl").read_text()
    assert "never sees" not in notes(path)


def with_response(entry, response):
    return entry | {"response": response}


REFUSAL = {
    "type": "message",
    "role": "assistant",
    "content": [{"type": "refusal", "refusal": "No"}],
}
PICTURE = [{"type": "image_url", "image_url": {"url": "data:,"}}]


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        (logs.failed_entry("q"), "whose request failed"),
        ({"request": logs.chat_request("q"), "error": "Timeout"}, "whose request failed"),
        ({"request": logs.chat_request("q"), "status": 502, "response": "Bad"}, "request failed"),
        (openai_entry("q", "card_arr", finish_reason="length"), "is truncated"),
        (openai_entry("q", "", finish_reason="content_filter"), "content filter"),
        (with_response(openai_entry("q", ""), "ca") | {"finish_reason": "length"}, "is truncated"),
        (openai_entry("q", " "), "with no reply"),
        (with_response(openai_entry("q", ""), logs.completion(None, refusal="No")), "a refusal"),
        (with_response(openai_entry("q", ""), {"candidates": []}), "in no known form"),
        (openai_entry(PICTURE, "a"), "cannot be read as a chat of text"),
        (logs.responses_entry("q", "a", status="incomplete"), "is truncated"),
        (logs.responses_entry("q", "a", status="failed"), "whose request failed"),
        (logs.responses_entry("q", "a", output=[REFUSAL]), "a refusal"),
        (openai_entry("q", "a", previous_response_id="resp_0"), "only the vendor has"),
        (logs.anthropic_entry("q", "a", stop_reason="max_tokens"), "is truncated"),
        (logs.anthropic_entry("q", "a", stop_reason="refusal"), "a refusal"),
        (logs.litellm_payload("q", "a") | {"status": "failure"}, "whose request failed"),
        (logs.litellm_payload("q", "a") | {"call_type": "aembedding"}, "no chat request"),
        (logs.litellm_payload("redacted-by-litellm", "a"), "did not store"),
        (logs.litellm_spend_log("q... (litellm_truncated 9 chars)", "a"), "shortened"),
        (logs.langfuse_observation("q", "a", level="ERROR"), "whose request failed"),
        (logs.langfuse_observation("q", "a", modelParameters={"max_tokens": 3}), "is truncated"),
        (logs.langfuse_observation("q", "a", type="SPAN"), "no chat request"),
        (served_entry("q", "own"), "the served model's own"),
        (with_response(openai_entry("q", ""), served_entry("q", "own")["response"]), "model's own"),
    ],
)
def test_an_unusable_entry_is_left_out_and_counted(tmp_path, entry, reason):
    path = write_log(tmp_path / "log.jsonl", [entry, openai_entry("good", "yes")])
    assert read(path) == [chat("good", "yes")]
    (note,) = notes(path).splitlines()
    assert note.startswith("log.jsonl: left out 1 record ")
    assert reason in note


def test_batch_files_are_joined_in_any_order_and_by_folder(tmp_path):
    outputs = [
        logs.batch_output("2", "b"),
        logs.batch_output("1", "a"),
        logs.batch_output("9", "z"),
    ]
    write_log(tmp_path / "one/a_output.jsonl", outputs)
    write_log(tmp_path / "one/errors.jsonl", [logs.batch_output("3", None)])
    inputs = [logs.batch_input(str(number), f"q{number}") for number in range(1, 5)]
    write_log(tmp_path / "one/input.jsonl", inputs)
    write_log(tmp_path / "two/input.jsonl", [logs.batch_input("1", "other")])
    write_log(tmp_path / "two/output.jsonl", [logs.batch_output("1", "c")])
    assert read(tmp_path) == [chat("q1", "a"), chat("q2", "b"), chat("other", "c")]
    for reason in ("whose request failed", "with no reply", "whose request is in no batch input"):
        assert f"left out 1 record {reason}" in notes(tmp_path)

    (tmp_path / "two/input.jsonl").rename(tmp_path / "one/more.jsonl")
    with pytest.raises(UserError, match=r"one/input.jsonl, row 1 and one/more.jsonl, row 1"):
        read(tmp_path)
    with pytest.raises(UserError, match="3 whose request is in no batch input"):
        read(tmp_path / "one/a_output.jsonl")


def test_retries_count_once_but_other_days_and_other_users_do_not(tmp_path):
    first = [
        logs.failed_entry("q", at(seconds=0)),
        openai_entry("q", "lost", at(seconds=5)),
        openai_entry("q", "other user", at(seconds=6), user="ann"),
        openai_entry("slow", "lost", at(seconds=0)) | {"request_id": "7"},
    ]
    second = [
        openai_entry("q", "kept", at(seconds=40)),
        openai_entry("q", "trunc", at(seconds=50), finish_reason="length"),
        openai_entry("q", "next day", at(days=1)),
        openai_entry("slow", "late", at(hours=1)) | {"request_id": "7"},
    ]
    write_log(tmp_path / "a.jsonl", first)
    write_log(tmp_path / "b.jsonl", second)
    assert [each[-1][1] for each in read(tmp_path)] == ["other user", "kept", "next day", "late"]
    assert "left out 2 records that a retry" in notes(tmp_path)


@pytest.mark.parametrize("tail", [b'{"timestamp": "20', '{"request": "é'.encode()[:-1]])
def test_only_a_last_line_may_be_half_written(tmp_path, tail):
    whole = write_log(tmp_path / "b.jsonl", [openai_entry("q", "a")]).read_bytes()
    (tmp_path / "a.jsonl").write_bytes(tail)
    (tmp_path / "b.jsonl").write_bytes(whole + tail)
    assert read(tmp_path) == [chat("q", "a")]
    assert "b.jsonl, row 2: this last line is not read" in notes(tmp_path)
    (tmp_path / "b.jsonl").write_bytes(b'{"request": \n' + whole)
    with pytest.raises(UserError, match="row 1: not valid JSON"):
        read(tmp_path)


def test_langfuses_traces_are_read_only_without_their_observations(tmp_path):
    observation = logs.langfuse_blob_row("q", "a")
    trace = {"id": "t", "timestamp": "2026-03-09 09:00:00", "session_id": None, "release": None}
    write_log(tmp_path / "traces/1.jsonl", [trace | {"input": observation["input"], "output": "t"}])
    score = {"trace_id": "t", "observation_id": None, "data_type": "NUMERIC", "value": 1}
    write_log(tmp_path / "scores/1.jsonl", [score])
    assert read(tmp_path) == [chat("q", "t")]
    write_log(tmp_path / "observations/1.jsonl", [observation])
    assert read(tmp_path) == [chat("q", "a")]


def test_only_the_last_answer_is_trained_with_its_calls_and_its_prefill(tmp_path):
    tool = {"type": "function", "name": "find", "parameters": {"type": "object"}}
    call = {"type": "function_call", "call_id": "c1", "name": "find", "arguments": '{"n": 1}'}
    calling = logs.responses_entry("q", "", output=[call])
    calling["request"]["tools"] = [tool]
    after = logs.responses_entry("q", "done")
    result = {"type": "function_call_output", "call_id": "c1", "output": "ok"}
    after["request"]["input"] = [{"role": "user", "content": "q"}, call, result]
    prefilled = logs.anthropic_entry("p", '"a": 1}')
    prefilled["request"]["messages"].append({"role": "assistant", "content": "{"})
    first, second, third = conversations(
        write_log(tmp_path / "log.jsonl", [calling, after, prefilled])
    )
    assert first.tools[0]["function"] == {"name": "find", "parameters": {"type": "object"}}
    assert first.messages[-1].tool_calls[0]["function"] == {"name": "find", "arguments": {"n": 1}}
    assert [each.role for each in second.messages[2:]] == ["assistant", "tool", "assistant"]
    assert [second.messages[index].trained for index in second.answers()] == [False, True]
    assert [each.content for each in third.messages[1:]] == ["p", '{"a": 1}']


def test_our_own_log_gives_the_vendors_prompts_and_splits_and_tests_only_on_samples(tmp_path):
    questions = [f"question {number}" for number in range(40)]
    shots = {"examples": [("shown", "label")]}

    def splits(entries, **data):
        path = write_log(tmp_path / "log.jsonl", entries)
        _, prompts = load(path, drop=["system", "history"], test_fraction=0.3, **data)
        return {
            split: [(each.group, each.messages) for each in prompts.conversations(split)]
            for split in ("train", "test")
        }

    vendors = splits([openai_entry(each, "a", **shots) for each in questions])
    assert vendors["test"]
    assert [each.role for each in vendors["train"][0][1]] == ["user", "assistant"]
    assert splits([served_entry(each, "x", "a", True, **shots) for each in questions]) == vendors
    doubted = [served_entry(each, "x", "a", system=None) for each in questions]
    assert splits(doubted) == vendors | {"test": []}

    mix = [{"source": str(write_log(tmp_path / "mix.jsonl", [served_entry("new", "x", "b")]))}]
    path = write_log(tmp_path / "log.jsonl", [openai_entry("q", "a")])
    assert read(path, drop=["system"], mix=mix) == [chat("q", "a", None), chat("new", "b", None)]


def test_dropping_several_system_prompts_is_reported(tmp_path):
    entries = [openai_entry("q", "a"), openai_entry("r", "b", system="Translate.")]
    path = write_log(tmp_path / "log.jsonl", entries)
    assert "removed 2 different system prompts" in notes(path, drop=["system"])


def test_the_log_of_a_tables_model_is_read_in_that_tables_prompt_format(tmp_path):
    patterns = PatternConfig(input="{title}: {body}\n", output="It is {label}")
    predicted = served_entry("a: b: c\n", "x", "It is red", system=None)
    predicted["trunktune"]["record"] = {"title": "a: b", "body": "c"}
    path = write_log(tmp_path / "log.jsonl", [predicted, openai_entry("d: e", "blue", system=None)])
    assert read(path, patterns) == [
        chat("a: b: c\n", "It is red", None),
        chat("d: e\n", "It is blue", None),
    ]
    assert conversations(path, patterns)[0].messages[0].cells == "c a: b"


def test_data_that_merely_keeps_raw_bodies_is_no_log(tmp_path):
    row = {"question": "q", "answer": "a"} | {"raw": logs.completion("other")}
    row["sent"] = logs.chat_request("other")
    path = write_log(tmp_path / "table.jsonl", [row])
    assert read(path, TABLE) == read(path) == [chat("q", "a", None)]
    paths = PatternConfig(input="{request.messages.1.content}", output="{response.model}")
    path = write_log(tmp_path / "log.jsonl", [openai_entry("q", "a")])
    assert read(path, paths) == [chat("q", logs.SNAPSHOT, None)]


def test_generate_asks_every_whole_request_and_its_rows_can_be_read_back(tmp_path):
    entries = [logs.failed_entry("q"), logs.failed_entry("q"), served_entry("r", "own")]
    source = SourceConfig(source=str(write_log(tmp_path / "log.jsonl", entries)), drop=["system"])
    questions = list(read_source_questions(source, None, []))
    assert [question.history for question in questions] == [
        [{"role": "user", "content": text}] for text in "qr"
    ]
    filled = [question.record | {"answer": "a"} for question in questions]
    assert read(save(tmp_path / "back.csv", filled[::-1])) == [chat(q, "a", None) for q in "rq"]


def test_anthropics_batches_are_read_as_its_sdk_writes_them(tmp_path):
    entry = logs.anthropic_entry("q", "a")
    tool = {"name": "look_up", "input_schema": {"type": "object"}}
    unused_tools = {"tools": [tool], "tool_choice": {"type": "none"}}
    params = entry["request"] | unused_tools | {"metadata": {"user_id": "u1"}}
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
    message = entry["response"] | {"content": [thinking, *entry["response"]["content"]]}
    error = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    results = [
        {"type": "succeeded", "message": message},
        {"type": "succeeded", "message": message | {"stop_reason": "max_tokens"}},
        {"type": "errored", "error": error},
        {"type": "canceled"},
        {"type": "expired"},
    ]
    requests = [{"custom_id": f"r{number}", "params": params} for number in range(5)]
    (tmp_path / "requests.json").write_text(json.dumps({"requests": requests}))
    lines = [{"custom_id": f"r{number}", "result": each} for number, each in enumerate(results)]
    write_log(tmp_path / "results.jsonl", lines)
    assert read(tmp_path) == [chat("q", "a")]
    records, prompts = load(tmp_path)
    (kept,) = prompts.conversations("train")
    assert (kept.rows[0]["user"], kept.tools) == ("u1", [])
    assert "3 records whose request failed" in " ".join(records.manifest.notes)


@pytest.mark.parametrize("separator", ",;")
@pytest.mark.parametrize("is_padded", [False, True])
def test_a_title_above_a_log_is_skipped(tmp_path, is_padded, separator):
    path = save(tmp_path / "log.csv", [openai_entry("q", "a")])
    rows = list(csv.reader(path.read_text().splitlines()))
    with path.open("w", newline="") as file:
        title = ["Support requests"] + [""] * (len(rows[0]) - 1) * is_padded
        csv.writer(file, delimiter=separator).writerows([title, *rows])
    assert read(path) == [chat("q", "a")]
    assert "left out" not in " ".join(load(path)[0].manifest.notes)


def test_a_logs_time_may_be_digits_without_separators(tmp_path):
    path = write_log(tmp_path / "log.jsonl", [openai_entry("q", "a") | {"timestamp": 202603041200}])
    (kept,) = load(path)[1].conversations("train")
    assert kept.rows[0]["timestamp"] == "2026-03-04T12:00:00+00:00"
