"""Generate answers in batches, reading shared prefixes once and removing finished rows."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from trunktune.tree.attention import uses_tree_attention
from trunktune.tree.cache_size import state_tokens
from trunktune.tree.decoding import MAX_BATCH_ROWS, Decoding, Guide, Row, extend_answers
from trunktune.tree.kv_cache import SharedPrefixCache
from trunktune.tree.logprobs import layout_for, node_logits
from trunktune.tree.merge import Example, Ids, TokenTree, shared_length
from trunktune.tree.padded_generation import (
    decode_padded,
    padded_batches,
    rotation_depends_on_length,
)
from trunktune.tree.segments import SegmentLayout


@torch.no_grad()
def generate(
    model: PreTrainedModel,
    prompts: Sequence[Ids],
    decoding: Decoding,
    advance: Callable[[float], None] | None = None,
    guides: Sequence[Guide] | None = None,
) -> list[list[int]]:
    """Return each prompt's new tokens, with the stop token if one came.

    A prompt that is empty, or that fills the model's context, gets no tokens. `advance` is called
    with the progress since its last call, counted in answers. With `guides`, one for each prompt,
    decoding is greedy among the tokens that they allow.
    """
    context = context_length(model)
    rows = []
    answerable = []
    for index, prompt in enumerate(prompts):
        max_new_tokens = min(decoding.max_new_tokens, context - len(prompt))
        rows.append(Row(prompt, max_new_tokens, [], guides[index] if guides else None))
        if len(prompt) > 0 and max_new_tokens > 0:
            answerable.append(index)
    decode = _decode_together if uses_tree_attention(model) else decode_padded
    for batch in batches_for(model, prompts, answerable, decoding):
        decode(model, [rows[index] for index in batch], decoding, advance or (lambda _: None))
    return [row.answer for row in rows]


def context_length(model: PreTrainedModel) -> int:
    return getattr(model.config.get_text_config(), "max_position_embeddings", None) or 2**31


def batches_for(
    model: PreTrainedModel, prompts: Sequence[Ids], indices: list[int], decoding: Decoding
) -> Iterator[list[int]]:
    """Group the indices of the prompts that this model answers together."""
    if uses_tree_attention(model):
        return batch_by_length(prompts, indices, decoding, state_tokens(model))
    return padded_batches(model, prompts, indices, decoding)


def batch_by_length(
    prompts: Sequence[Ids], indices: list[int], decoding: Decoding, row_tokens: int = 0
) -> Iterator[list[int]]:
    """Group the indices of prompts of similar length, so that little of the cache is padding.

    `row_tokens` is what a row's recurrent states take of the cache, as `state_tokens` gives it.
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
    # A stand-in target after each prompt makes the tree ask for the logits there.
    tree = TokenTree.merge([Example.of(row.prompt, [0]) for row in rows])
    cache = SharedPrefixCache(tree, model.device)
    logits = _read_prompts(model, tree, cache, decoding.pass_tokens)
    while True:
        finished = extend_answers(rows, logits, decoding, advance)
        if all(finished):
            return
        if any(finished):
            order = cache.remove_rows(torch.tensor(finished, device=model.device))
            rows = [rows[index] for index in order.tolist()]
        logits = model(
            input_ids=torch.tensor([row.answer[-1:] for row in rows], device=model.device),
            position_ids=cache.add_slot(),
            use_cache=False,
            tree_layout=cache,
        ).logits[:, -1]


def _read_prompts(
    model: PreTrainedModel, tree: TokenTree, cache: SharedPrefixCache, pass_tokens: int
) -> Tensor:
    """Fill the cache, in passes of at most `pass_tokens`; return the logits after each prompt."""
    if len(tree.tokens) <= pass_tokens or rotation_depends_on_length(model):
        cache.start_part(layout_for(tree, model.device))
        return node_logits(model, tree, tree.target_nodes, cache)

    last_nodes, node_of_prompt = np.unique(tree.target_nodes, return_inverse=True)
    part_size = max(pass_tokens, 1)
    logits = []
    for start in range(0, len(tree.tokens), part_size):
        part = slice(start, start + part_size)
        nodes = last_nodes[(part.start <= last_nodes) & (last_nodes < part.stop)] - start
        cache.start_part(SegmentLayout(tree, model.device, part), part)
        # Ask for one spare node, because not every output head takes an empty input.
        logits.append(node_logits(model, tree, np.append(nodes, 0), cache, part)[:-1])
    return torch.cat(logits)[torch.from_numpy(node_of_prompt)]
