"""Generate answers in batches, reading shared prefixes once and removing finished rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import torch
from transformers import PreTrainedModel

from trunktune.tree.attention import uses_tree_attention
from trunktune.tree.cache_size import state_tokens
from trunktune.tree.decoding import (
    MAX_BATCH_ROWS,
    Decoding,
    Guide,
    Row,
    Trace,
    Watcher,
    extend_answers,
)
from trunktune.tree.kv_cache import (
    SharedPrefixCache,
    read_next_tokens,
    read_prompts,
    tree_of_prompts,
)
from trunktune.tree.merge import Ids, shared_length
from trunktune.tree.padded_generation import decode_padded, padded_batches
from trunktune.tree.rounding import SIZE_MULTIPLE
from trunktune.tree.static_decoder import exclusive_use_of, static_decoder_for

ROWS_SHARE = 0.875
"""The share of a static cache that a batch's rows may fill."""


@torch.no_grad()
def generate(
    model: PreTrainedModel,
    prompts: Sequence[Ids],
    decoding: Decoding,
    advance: Callable[[float], None] | None = None,
    guides: Sequence[Guide] | None = None,
    traces: Sequence[Trace] | None = None,
    watchers: Sequence[Watcher] | None = None,
) -> list[list[int]]:
    """Return each prompt's new tokens, with the stop token if one came.

    A prompt that is empty, or that fills the model's context, gets no tokens. `advance` is called
    with the progress since its last call, counted in answers. With `guides`, one for each prompt,
    decoding is greedy among the tokens that they allow, and any `traces` are filled.
    """
    context = context_length(model)
    rows = []
    answerable = []
    for index, prompt in enumerate(prompts):
        max_new_tokens = min(decoding.max_new_tokens, context - len(prompt))
        guide = guides[index] if guides else None
        trace = traces[index] if traces else None
        watcher = watchers[index] if watchers else None
        rows.append(Row(prompt, max_new_tokens, [], guide, trace, watcher))
        if len(prompt) > 0 and max_new_tokens > 0:
            answerable.append(index)
    decode = _decode_together if uses_tree_attention(model) else decode_padded
    advance = advance or (lambda _: None)
    with exclusive_use_of(model.device), static_decoder_for(model, decoding) as static:
        for indices in batches_for(model, prompts, answerable, decoding, static is not None):
            batch = [rows[index] for index in indices]
            if not (static and static.try_to_decode(model, batch, decoding, advance)):
                decode(model, batch, decoding, advance)
    return [row.answer for row in rows]


def context_length(model: PreTrainedModel) -> int:
    return getattr(model.config.get_text_config(), "max_position_embeddings", None) or 2**31


def batches_for(
    model: PreTrainedModel,
    prompts: Sequence[Ids],
    indices: list[int],
    decoding: Decoding,
    is_static: bool,
) -> Iterator[list[int]]:
    """Group the indices of the prompts that this model answers together."""
    if is_static:
        # A static cache is allocated whole, so leave room for the prefix and for rounding up.
        for_rows = replace(decoding, cache_tokens=int(ROWS_SHARE * decoding.cache_tokens))
        return batch_by_length(prompts, indices, for_rows, SIZE_MULTIPLE)
    if uses_tree_attention(model):
        return batch_by_length(prompts, indices, decoding, state_tokens(model))
    return padded_batches(model, prompts, indices, decoding)


def batch_by_length(
    prompts: Sequence[Ids], indices: list[int], decoding: Decoding, row_tokens: int = 0
) -> Iterator[list[int]]:
    """Group the indices of prompts of similar length, so that little of the cache is padding.

    `row_tokens` is what else a row takes of the cache, such as its recurrent states.
    """
    batch: list[int] = []
    prefix_length = 0
    for index in sorted(indices, key=lambda index: (len(prompts[index]), prompts[index].tobytes())):
        prompt = prompts[index]
        if batch:
            prefix_length = min(prefix_length, shared_length(prompts[batch[0]], prompt))
            slots = len(prompt) - prefix_length + decoding.max_new_tokens + row_tokens
            if len(batch) == MAX_BATCH_ROWS or (len(batch) + 1) * slots > decoding.cache_tokens:
                yield batch
                batch = []
        if not batch:
            prefix_length = len(prompt)
        batch.append(index)
    if batch:
        yield batch


def _decode_together(
    model: PreTrainedModel, rows: list[Row], decoding: Decoding, advance: Callable[[float], None]
) -> None:
    cache = SharedPrefixCache(tree_of_prompts([row.prompt for row in rows]), model.device)
    logits = read_prompts(model, cache, decoding.pass_tokens)
    while True:
        finished = extend_answers(rows, logits, decoding, advance)
        if all(finished):
            return
        if any(finished):
            order = cache.remove_rows(torch.tensor(finished, device=model.device))
            rows = [rows[index] for index in order.tolist()]
        tokens = torch.tensor([row.answer[-1:] for row in rows], device=model.device)
        logits = read_next_tokens(model, cache, tokens)
