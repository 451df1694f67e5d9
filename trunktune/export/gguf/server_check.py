"""Check that llama-server gives a GGUF file the evaluated model's prompt tokens and answers."""

import shutil
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import httpx2
import numpy as np
import torch

from trunktune.answers.decoding import Reply
from trunktune.contenders.model import Model
from trunktune.contenders.remote import chat_request
from trunktune.data.prompts import Prompts
from trunktune.errors import UserError
from trunktune.export.agreement import DRIFT_LIMITS, ServedAgreement
from trunktune.export.card import request_settings
from trunktune.export.gguf.llama_server import llama_server
from trunktune.export.gguf.writing import GGUF_FILE, GgufWriter
from trunktune.export.probes import Probe, find_probes
from trunktune.export.serving_rules import ServingRules
from trunktune.prompts.reply_parser import ReplyParser
from trunktune.runtime.progress import progress
from trunktune.tree.logprobs import token_logprobs
from trunktune.tree.merge import Example, TokenTree, shared_length

MAX_PROMPTS = 16
MAX_FREE_TEXT_TOKENS = 24
"""In a longer text, some near tie between two tokens is bound to fall the other way."""
MAX_CONSTRAINED_TOKENS = 256
_NO_CHARACTER = "\ufffd"
"""Bytes that are no whole character decode to this."""


@dataclass(frozen=True)
class _ServedReply:
    """`text` is None if the model wrote bytes that are no text."""

    has_same_prompt: bool
    text: str | None
    ids: list[int]


def compare_served(
    folder: Path, writer: GgufWriter, model: Model, prompts: Prompts, precision: str
) -> ServedAgreement:
    """Send the model card's request to the file under llama-server, and compare with `model`.

    `precision` is the coarsest one of the evaluated model. With the file's, it decides what a near
    tie is.
    """
    if not shutil.which("llama-server"):
        return ServedAgreement(skipped="llama-server is not on the path")
    chats = (probe for probe in find_probes(prompts, model.prompter) if probe.question)
    probes = list(islice(chats, MAX_PROMPTS))
    if not probes:
        return ServedAgreement(skipped="the data holds no chat that this model can answer")
    limit = MAX_CONSTRAINED_TOKENS if model.answer_type.is_constrained else MAX_FREE_TEXT_TOKENS
    expected = _evaluated_answers(model, probes, limit)
    model.unload()  # The server needs the memory.

    card_settings = request_settings(model)
    parser = model.prompter.encoder.parser
    try:
        with (
            llama_server(folder / GGUF_FILE, writer.context) as client,
            progress("Checking under llama-server", len(probes)) as advance,
        ):
            served = []
            for probe, (reply, ids) in zip(probes, expected, strict=True):
                max_tokens = len(ids) if reply.ending == "token_limit" else limit
                settings = card_settings | {"max_tokens": max_tokens}
                served.append(_ask(client, probe, settings, writer.rules, parser))
                advance()
    except (UserError, httpx2.HTTPError) as error:
        return ServedAgreement(len(probes), failure=str(error))

    file_precision = "float16" if writer.gguf_type == "f16" else "bfloat16"
    near_tie = max(DRIFT_LIMITS[precision], DRIFT_LIMITS[file_precision]) / 2
    same_answers = ties = misread = 0
    for probe, (reply, ids), found in zip(probes, expected, served, strict=True):
        if _is_same_answer(model, reply, ids, found):
            same_answers += 1
        elif found.ids == ids:
            misread += 1
        elif _gap_at_parting(model, probe, ids, found.ids) <= near_tie:
            ties += 1
    same_prompts = sum(found.has_same_prompt for found in served)
    return ServedAgreement(len(probes), same_prompts, same_answers, ties, misread=misread)


def _evaluated_answers(
    model: Model, probes: list[Probe], limit: int
) -> list[tuple[Reply, list[int]]]:
    """Return each reply with its token ids, under the constraint that it was evaluated with."""
    decoder = model.decoder
    guides = decoder.guides(len(probes))
    prompts = [probe.ids for probe in probes]
    answers = model.generate_ids(prompts, decoder.token_limit(limit), guides=guides)
    replies = []
    for prompt, ids, guide in zip_longest(prompts, answers, guides):
        # llama-server fails on a reply that ends within a character, so the comparison ends before.
        length = len(ids)
        while length > 1 and _NO_CHARACTER in decoder.encoder.vocabulary.decode(ids[:length]):
            length -= 1
        replies.append((decoder.reply(prompt, ids[:length], guide), ids[:length]))
    return replies


def _ask(
    client: httpx2.Client,
    probe: Probe,
    settings: dict[str, Any],
    rules: ServingRules,
    parser: ReplyParser,
) -> _ServedReply:
    assert probe.question
    request = chat_request(probe.question) | settings
    has_same_prompt = True
    for messages in probe.wordings(request["messages"], rules):
        rendered = _json_of(client.post("/apply-template", json=request | {"messages": messages}))
        text = {"content": rendered["prompt"], "add_special": True}
        tokenized = _json_of(client.post("/tokenize", json=text))
        has_same_prompt &= tokenized["tokens"] == probe.ids.tolist()
    response = client.post("/v1/chat/completions", json=request | {"return_tokens": True})
    if response.is_server_error and "Failed to parse input" in response.text:
        return _ServedReply(has_same_prompt, None, [])
    reply = _json_of(response)
    message = reply["choices"][0]["message"]
    details = reply.get("__verbose", {})
    answer = message.get("content") or ""
    if message.get("tool_calls"):  # The server takes calls out of the text, where ours has them.
        answer = parser.parse(details.get("content", ""), rendered["prompt"], probe.tools).text
    return _ServedReply(has_same_prompt, answer.strip(), details.get("tokens", []))


def _json_of(response: httpx2.Response) -> Any:
    if not response.is_success:
        raise UserError(f"{response.text:.300}")
    return response.json()


def _is_same_answer(model: Model, reply: Reply, ids: list[int], served: _ServedReply) -> bool:
    if served.text is None:
        return _NO_CHARACTER in reply.text
    # A chat may not show all of a truncated reply, such as its reasoning, so its tokens count.
    if reply.ending == "token_limit" and (served.ids == ids or reply.has_reasoned):
        return served.ids == ids
    normalize = model.answer_type.normalize
    return normalize(served.text) == normalize(reply.text)


@torch.no_grad()
def _gap_at_parting(model: Model, probe: Probe, expected: list[int], served: list[int]) -> float:
    """Return how far apart the evaluated model rates the two tokens at which the answers part."""
    shared = shared_length(np.array(expected), np.array(served))
    if shared == min(len(expected), len(served)):
        return np.inf
    prefix = [*probe.ids.tolist(), *expected[:shared]]
    choices = [Example.of(prefix, [answer[shared]]) for answer in (expected, served)]
    ours, theirs = token_logprobs(model.network, TokenTree.merge(choices))
    return abs(float(ours - theirs))
