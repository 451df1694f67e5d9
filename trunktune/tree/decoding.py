"""Choose the next token of each answer in a batch, and notice when an answer has ended."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trunktune.tree.merge import Ids

MAX_BATCH_ROWS = 256
# Stored models were calibrated on traces of this shape, so neither number may change.
TRACED_TOKENS = 512
TRACED_STEPS = 16


@dataclass(frozen=True)
class Decoding:
    """The settings of generation. A temperature of 0 is greedy.

    `cache_tokens` bounds the keys, values and states held at once, and `pass_tokens` one pass.
    The static decoder waits for the GPU, to see which rows have ended, every `tokens_per_wait`.
    """

    stop_ids: Collection[int]
    max_new_tokens: int
    temperature: float = 0.0
    cache_tokens: int = 32_768
    pass_tokens: int = 32_768
    tokens_per_wait: int = 8


class Guide(Protocol):
    """A guide constrains the decoding of one answer."""

    def allow(self, mask: NDArray[np.bool_]) -> None:
        """Mark the tokens that may come next."""

    def follow(self, token: int, logprob: float) -> Sequence[int]:
        """Accept the chosen token, with its log-probability among the allowed ones.

        Return the rest of the answer if no choice is left, and otherwise nothing.
        """


@dataclass
class Trace:
    """A summary of the model's hidden states over the first steps of one guided answer.

    `total` adds up the logits of tokens that are spread evenly over the vocabulary. They are a
    projection of the hidden state that every model and every way of decoding gives for nothing.
    """

    total: NDArray[np.float32] = field(default_factory=lambda: np.zeros(1, np.float32))
    steps: int = 0


Watcher = Callable[[list[int], bool], bool]
"""Gets each step's tokens of one answer, and whether they end it. Returns whether to stop it."""


@dataclass
class Row:
    prompt: Ids
    max_new_tokens: int
    answer: list[int]
    guide: Guide | None
    trace: Trace | None = None
    watcher: Watcher | None = None


def extend_answers(
    rows: list[Row], logits: Tensor, decoding: Decoding, advance: Callable[[float], None]
) -> list[bool]:
    """Add a token to each row's answer, and return for each row whether it is finished."""
    if traces := [row.trace for row in rows if row.trace]:
        _extend_traces(traces, logits)
    if guides := [row.guide for row in rows if row.guide]:
        chosen = _choose_guided_tokens(logits, guides)
    else:
        chosen = choose_tokens(logits, decoding.temperature).tolist()
    return append_tokens(rows, chosen, decoding, advance)


def append_tokens(
    rows: list[Row], chosen: list[list[int]], decoding: Decoding, advance: Callable[[float], None]
) -> list[bool]:
    """Add the tokens of one step to the answers, and return for each row whether it is finished."""
    steps_done = len(rows[0].answer)
    finished = []
    progress = []
    for row, tokens in zip(rows, chosen, strict=True):
        row.answer += tokens
        has_ended = row.answer[-1] in decoding.stop_ids or len(row.answer) >= row.max_new_tokens
        if row.watcher:
            has_ended |= row.watcher(tokens, has_ended)
        finished.append(has_ended)
        # A row that ends early also counts the steps that it no longer needs.
        steps = row.max_new_tokens - steps_done if has_ended else 1
        progress.append(steps / row.max_new_tokens)
    advance(sum(progress))
    return finished


def choose_tokens(logits: Tensor, temperature: float) -> Tensor:
    """Return a column with each row's next token, without waiting for the device."""
    if temperature == 0:
        # In 16 bits, `argmax` takes three times as long as `max`.
        return logits.max(-1, keepdim=True).indices
    return torch.multinomial((logits.float() / temperature).softmax(-1), 1)


def _extend_traces(traces: Sequence[Trace], logits: Tensor) -> None:
    if all(trace.steps == TRACED_STEPS for trace in traces):
        return
    stride = max(logits.shape[1] // TRACED_TOKENS, 1)
    sample = logits[:, stride // 2 :: stride][:, :TRACED_TOKENS].float().nan_to_num(0, 0, 0)
    for trace, values in zip(traces, sample.cpu().numpy(), strict=True):
        if trace.steps < TRACED_STEPS:
            trace.total = trace.total + values
            trace.steps += 1


def _choose_guided_tokens(logits: Tensor, guides: Sequence[Guide]) -> list[list[int]]:
    """Return each row's best allowed token, and any tokens that its guide says must follow."""
    allowed = np.zeros(logits.shape, bool)
    for guide, mask in zip(guides, allowed, strict=True):
        guide.allow(mask)
    forbidden = torch.from_numpy(~allowed).to(logits.device)
    # Even where all logits are NaN or -inf, the choice must be an allowed token.
    scores = logits.nan_to_num().masked_fill_(forbidden, float("-inf"))
    logprobs, tokens = scores.log_softmax(-1, dtype=torch.float32).max(-1)
    chosen = zip(guides, tokens.tolist(), logprobs.tolist(), strict=True)
    return [[token, *guide.follow(token, logprob)] for guide, token, logprob in chosen]
