"""Generate in batches with a model that cannot take a tree, through transformers' `generate`.

Prompts of different lengths are padded on the left. Some models let padding into a recurrent state
or into their positions, so a probe decides. One that fails it gets batches of equal lengths, or
single prompts if it even mixes up the rows of such a batch, as RWKV does.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig

from trunktune.tree.decoding import MAX_BATCH_ROWS, Decoding, Row, extend_answers
from trunktune.tree.merge import Ids

# Whatever a prompt's length, a recurrent layer reads it in whole chunks, and keeps a state that is
# about as large as the keys and values of this many tokens.
RECURRENT_CHUNK_TOKENS = 256
RECURRENT_STATE_TOKENS = 1024
# Other layers may work on blocks of positions, and the probe is too short to show a shifted block.
_LAYERS_WITHOUT_BLOCKS = {
    *("full_attention", "sliding_attention", "linear_attention"),
    *("hybrid", "conv", "mlp", "moe"),
}
_probe_results: WeakKeyDictionary[nn.Module, dict[bool, bool]] = WeakKeyDictionary()


def padded_batches(
    model: Any, prompts: Sequence[Ids], indices: Sequence[int], decoding: Decoding
) -> Iterator[list[int]]:
    """Group the indices of prompts that can be answered together, within the limits of memory."""
    is_recurrent = any(isinstance(layer, nn.Conv1d) for layer in model.get_decoder().modules())
    batch: list[int] = []
    for index in sorted(indices, key=lambda index: len(prompts[index])):
        length = len(prompts[index])
        pass_tokens = length
        cache_tokens = length + decoding.max_new_tokens
        if is_recurrent:
            pass_tokens = max(length, RECURRENT_CHUNK_TOKENS)
            cache_tokens += RECURRENT_STATE_TOKENS
        rows_that_fit = min(
            MAX_BATCH_ROWS,
            decoding.pass_tokens // pass_tokens,
            decoding.cache_tokens // cache_tokens,
        )
        if batch:
            needs_padding = length != len(prompts[batch[0]])
            if len(batch) >= rows_that_fit or not _can_batch(model, needs_padding):
                yield batch
                batch = []
        batch.append(index)
    if batch:
        yield batch


def decode_padded(
    model: Any, rows: list[Row], decoding: Decoding, advance: Callable[[float], None]
) -> None:
    """Write the answers of one of `padded_batches`.

    Not every model's cache can drop a row. So finished rows stay in the batch until they have cost
    as much as it takes to read the other rows again, and then those start over without them.
    """
    may_start_over = not rotation_depends_on_length(model)
    while rows:
        sequences = [np.concatenate([row.prompt, np.array(row.answer, int)]) for row in rows]
        # No row may run past the model's context, not even a finished one.
        steps = min(row.max_new_tokens - len(row.answer) for row in rows)
        batch = _Batch(rows, list(range(len(rows))), decoding, advance, may_start_over)
        _generate(model, sequences, steps, batch.choose_tokens, batch.should_stop)
        rows = [rows[index] for index in batch.unfinished]


@dataclass
class _Batch:
    """The rows of one call of `generate`, with the indices of those that are `unfinished`."""

    rows: list[Row]
    unfinished: list[int]
    decoding: Decoding
    advance: Callable[[float], None]
    may_start_over: bool
    wasted_tokens: int = 0

    def choose_tokens(self, logits: Tensor) -> list[int]:
        self.wasted_tokens += len(self.rows) - len(self.unfinished)
        if self.unfinished:  # On a GPU, `generate` notices only a step later that it should stop.
            rows = [self.rows[index] for index in self.unfinished]
            finished = extend_answers(rows, logits[self.unfinished], self.decoding, self.advance)
            outcomes = zip(self.unfinished, finished, strict=True)
            self.unfinished = [index for index, has_ended in outcomes if not has_ended]
        return [row.answer[-1] for row in self.rows]

    def should_stop(self, length: int) -> bool:
        if not self.unfinished:
            return True
        return self.may_start_over and self.wasted_tokens > len(self.unfinished) * length


def _can_batch(model: Any, with_padding: bool) -> bool:
    """Return whether a prompt gets the same predictions in such a batch as alone."""
    results = _probe_results.setdefault(model, {})
    if with_padding not in results:
        layer_types = set(getattr(model.config.get_text_config(), "layer_types", None) or [])
        has_blocks = bool(layer_types - _LAYERS_WITHOUT_BLOCKS)
        if with_padding and (has_blocks or rotation_depends_on_length(model)):
            results[with_padding] = False
        else:
            results[with_padding] = _passes_probe(model, with_padding)
    return results[with_padding]


def _passes_probe(model: Any, with_padding: bool) -> bool:
    """Compare a prompt alone and in a batch. It is short, because a leak fades with each token."""
    vocab_size = model.config.get_text_config().vocab_size
    tokens = np.random.default_rng(0).integers(vocab_size, size=12, dtype=np.int32)

    def last_row_logprobs(sequences: list[Ids]) -> Tensor:
        steps: list[Tensor] = []

        def record(logits: Tensor) -> list[int]:
            steps.append(logits[-1].log_softmax(-1))
            return [tokens[-len(steps)]] * len(logits)

        _generate(model, sequences, 3, record, lambda _: False)
        return torch.stack(steps)

    expected = last_row_logprobs([tokens[:2]])
    try:
        actual = last_row_logprobs([tokens if with_padding else tokens[2:4], tokens[:2]])
    except (TypeError, ValueError, IndexError, RuntimeError):
        return False
    is_exact = model.dtype == torch.float32 and not getattr(model, "is_quantized", False)
    tolerance = (1e-4 if is_exact else 5e-2) * expected.std(-1).mean()
    return bool((actual - expected).abs().mean() <= tolerance)  # This is false for NaN.


def rotation_depends_on_length(model: Any) -> bool:
    """These rotary types rotate every token according to the furthest position of its pass."""
    rope = getattr(model.config.get_text_config(), "rope_parameters", None) or {}
    by_layer_type = [settings for settings in rope.values() if isinstance(settings, dict)]
    types = {settings.get("rope_type") for settings in [rope, *by_layer_type]}
    return bool(types & {"dynamic", "longrope"})


def _generate(
    model: Any,
    sequences: Sequence[Ids],
    steps: int,
    choose_tokens: Callable[[Tensor], list[int]],
    should_stop: Callable[[int], bool],
) -> None:
    """Run the model's own generation loop, which knows its cache, on tokens that we choose."""

    def force_choice(_ids: Tensor, logits: Tensor) -> Tensor:
        chosen = torch.tensor(choose_tokens(logits), device=logits.device)
        return torch.full_like(logits, float("-inf")).scatter_(1, chosen[:, None], 0.0)

    def stop_all_or_none(ids: Tensor, _scores: Tensor, **_: Any) -> Tensor:
        return torch.full((len(ids),), should_stop(ids.shape[1]), device=ids.device)

    def pad(rows: list[Tensor]) -> Tensor:
        return pad_sequence(rows, batch_first=True, padding_side="left").to(model.device)

    rows = [torch.from_numpy(sequence.astype(np.int64)) for sequence in sequences]
    # The model's own settings would fill in whatever is left unset, such as a repetition penalty.
    original_config = model.generation_config
    model.generation_config = GenerationConfig()
    try:
        model.generate(
            input_ids=pad(rows),
            attention_mask=pad([torch.ones_like(row) for row in rows]),
            max_new_tokens=steps,
            use_cache=True,
            logits_processor=[force_choice],
            stopping_criteria=[stop_all_or_none],
        )
    finally:
        model.generation_config = original_config
