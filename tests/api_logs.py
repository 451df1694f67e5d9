"""Build the entries of API logs, as each vendor and our own server write them."""

import json
from datetime import UTC, datetime, timedelta

START = datetime(2026, 3, 2, 9, tzinfo=UTC)
SYSTEM = "You route a bank's support messages. Reply with the intent alone."
MODEL = "gpt-4o-mini"
SNAPSHOT = "gpt-4o-mini-2024-07-18"
PROMPT_TOKENS = 400
ANSWER_TOKENS = 3


def at(**offset):
    """Return the time that is this long after `START`, as in `at(days=7, minutes=3)`."""
    return START + timedelta(**offset)


def chat_request(question, system=SYSTEM, examples=(), **fields):
    """`examples` are pairs of a question and its answer, which are sent as earlier turns."""
    messages = [{"role": "system", "content": system}] if system else []
    for shown, answer in examples:
        messages += [{"role": "user", "content": shown}, {"role": "assistant", "content": answer}]
    return {"model": MODEL, "messages": [*messages, {"role": "user", "content": question}]} | fields


def completion(answer, time=START, finish_reason="stop", **message_fields):
    message = {"role": "assistant", "content": answer, "refusal": None} | message_fields
    return {
        "id": f"chatcmpl-{time.timestamp():.0f}",
        "object": "chat.completion",
        "created": int(time.timestamp()),
        "model": SNAPSHOT,
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
        "usage": {
            "prompt_tokens": PROMPT_TOKENS,
            "completion_tokens": ANSWER_TOKENS,
            "total_tokens": PROMPT_TOKENS + ANSWER_TOKENS,
        },
    }


def openai_entry(question, answer, time=START, finish_reason="stop", **request_fields):
    """Return what an application logs of a chat completion."""
    return {
        "timestamp": time.isoformat(),
        "request": chat_request(question, **request_fields),
        "response": completion(answer, time, finish_reason),
    }


def failed_entry(question, time=START, **request_fields):
    error = {"message": "Rate limit reached.", "type": "requests", "code": "rate_limit_exceeded"}
    return openai_entry(question, "", time, **request_fields) | {"response": {"error": error}}


def served_entry(question, own, fallback=None, sampled=False, time=START, **request_fields):
    """Return a line of `serving.log`. `own` and `fallback` are the two answers."""
    told = {"version": "1", "answered_by": "big" if fallback else "model", "confidence": 0.5}
    entry = openai_entry(question, fallback or own, time, **request_fields)
    entry["response"] |= {"model": "support", "trunktune": told}
    routing = {"sampled": sampled, "model_answer": own, "fallback_answer": fallback}
    return entry | {"trunktune": told | routing}


def responses_entry(question, answer, time=START, **response_fields):
    text = {"type": "output_text", "text": answer, "annotations": []}
    message = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
    response = {
        "id": "resp_1",
        "object": "response",
        "created_at": time.timestamp(),
        "model": SNAPSHOT,
        "status": "completed",
        "output": [
            {"type": "reasoning", "id": "rs_1", "summary": []},
            message | {"content": [text]},
        ],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": PROMPT_TOKENS,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": ANSWER_TOKENS,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": PROMPT_TOKENS + ANSWER_TOKENS,
        },
    }
    request = {"model": MODEL, "instructions": SYSTEM, "input": question}
    return {"request": request, "response": response | response_fields}


def anthropic_entry(question, answer, time=START, stop_reason="end_turn"):
    system = [{"type": "text", "text": SYSTEM, "cache_control": {"type": "ephemeral"}}]
    request = chat_request(question, system=None, max_tokens=64) | {"system": system}
    response = {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": "claude-haiku-4-5",
        "content": [{"type": "text", "text": answer}],
        "stop_reason": stop_reason,
        "usage": {
            "input_tokens": 20,
            "cache_read_input_tokens": PROMPT_TOKENS - 20,
            "output_tokens": ANSWER_TOKENS,
        },
    }
    return {"ts": time.timestamp() * 1000, "request": request, "response": response}


def batch_input(custom_id, question):
    route = {"method": "POST", "url": "/v1/chat/completions"}
    return {"custom_id": custom_id, **route, "body": chat_request(question)}


def batch_output(custom_id, answer, time=START):
    """Without an answer, this is a line of the error file."""
    line = {"id": f"batch_req_{custom_id}", "custom_id": custom_id}
    if answer is None:
        return line | {"response": None, "error": {"code": "batch_expired", "message": "Expired."}}
    response = {"status_code": 200, "request_id": "req_1", "body": completion(answer, time)}
    return line | {"response": response, "error": None}


def litellm_payload(question, answer, time=START):
    return {
        "id": "chatcmpl-1",
        "trace_id": f"trace-{time.timestamp()}",
        "call_type": "acompletion",
        "status": "success",
        "startTime": time.timestamp(),
        "model": MODEL,
        "metadata": {"user_api_key_hash": "SECRET"},
        "request_tags": [],
        "messages": chat_request(question)["messages"],
        "response": completion(answer, time),
        "model_parameters": {"temperature": 0},
    }


def litellm_spend_log(question, answer, time=START):
    return {
        "request_id": f"chatcmpl-{time.timestamp()}",
        "call_type": "acompletion",
        "api_key": "SECRET",
        "startTime": f"{time:%Y-%m-%d %H:%M:%S}",
        "model": MODEL,
        "messages": {},
        "response": completion(answer, time),
        "proxy_server_request": chat_request(question),
        "status": "success",
    }


def langfuse_observation(question, answer, time=START, **fields):
    """Return a generation as the UI and the API export it."""
    return {
        "id": "observation-1",
        "traceId": f"trace-{time.timestamp()}",
        "type": "GENERATION",
        "startTime": f"{time:%Y-%m-%dT%H:%M:%S}.000Z",
        "level": "DEFAULT",
        "model": MODEL,
        "modelParameters": {"max_tokens": "Infinity"},
        "input": chat_request(question)["messages"],
        "output": {"role": "assistant", "content": answer},
        "usageDetails": {
            "input": 20,
            "input_cached_tokens": PROMPT_TOKENS - 20,
            "output": ANSWER_TOKENS,
            "total": PROMPT_TOKENS + ANSWER_TOKENS,
        },
    } | fields


def langfuse_blob_row(question, answer, time=START):
    """Return a generation as blob storage has it, where the input and the output are text."""
    observation = langfuse_observation(question, answer, time)
    return {
        "id": "observation-1",
        "trace_id": observation["traceId"],
        "type": "GENERATION",
        "start_time": f"{time:%Y-%m-%d %H:%M:%S.%f}",
        "provided_model_name": MODEL,
        "input": json.dumps(observation["input"]),
        "output": answer,
        "usage_details": observation["usageDetails"],
    }


def write_log(path, entries):
    """Write entries as JSON Lines, making any folders, and return the path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = (json.dumps(entry, ensure_ascii=False) + "\n" for entry in entries)
    path.write_text("".join(lines), encoding="utf-8")
    return path
