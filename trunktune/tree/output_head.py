"""Turn the last hidden states into the targets' log-probabilities, in bounded memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from trunktune.runtime.process import release_freed_memory

MAX_LOGITS_PER_PASS = 100_000_000
"""With their gradient, this many logits take 0.8 GB. More are computed in chunks, and twice."""
LOGITS_PER_CHUNK = 2**24


@dataclass(frozen=True)
class LogitTransform:
    """The scaling and capping that a model applies to the outputs of its head.

    `enable_trees` sets it as the model's `logit_transform`, if it reproduces the model's logits.
    """

    scale: float
    softcap: float | None

    @classmethod
    def from_config(cls, config: Any) -> "LogitTransform":
        multiplier = getattr(config, "logit_scale", None) or 1
        divisor = getattr(config, "logits_scaling", None) or 1
        return cls(multiplier / divisor, getattr(config, "final_logit_softcapping", None))

    def __call__(self, logits: Tensor) -> Tensor:
        if self.scale != 1:
            logits = logits * self.scale
        if self.softcap:
            logits = torch.tanh(logits / self.softcap) * self.softcap
        return logits


def gather_logprobs(
    model: nn.Module, forward: Callable[[], Tensor], row_count: int, rows: Tensor, tokens: Tensor
) -> Tensor:
    """Return `log_softmax(forward())[rows, tokens]`.

    `forward` runs the model, and returns `row_count` rows of logits. If those would take too much
    memory, the head is run on chunks of the hidden states instead.
    """
    unwrapped: Any = getattr(model, "module", model)
    vocab_size = unwrapped.config.get_text_config().vocab_size
    transform = getattr(unwrapped, "logit_transform", None)
    if transform is None or row_count * vocab_size <= MAX_LOGITS_PER_PASS:
        logits = forward()
        return _GatherLogSoftmax.apply(logits, rows.to(logits.device), tokens.to(logits.device))

    chunk_rows = max(LOGITS_PER_CHUNK // vocab_size, 1)
    chunks: list[Tensor] = []

    def chunk_logprobs(head: nn.Module, states: Tensor, targets: Tensor) -> Tensor:
        if states.is_cpu:
            release_freed_memory()
        logits = transform(head.forward(states))
        every_row = torch.arange(len(targets), device=logits.device)
        return _GatherLogSoftmax.apply(logits, every_row, targets.to(logits.device))

    def run_head_in_chunks(head: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
        """Fill `chunks`, and leave the model a single row to compute logits for."""
        (states,) = inputs
        target_states = states.flatten(0, -2)[rows.to(states.device)]
        for chunk in zip(target_states.split(chunk_rows), tokens.split(chunk_rows), strict=True):
            chunks.append(checkpoint(chunk_logprobs, head, *chunk, use_reentrant=False))
        return states[..., :1, :]

    # A hook runs inside the model's pass, where autocast is on and a sharded head is whole.
    with unwrapped.get_output_embeddings().register_forward_pre_hook(run_head_in_chunks):
        model_logits = forward()
    # DDP and FSDP learn of a backward pass through the model's own output.
    return torch.cat(chunks).to(model_logits.device) + 0 * model_logits[0, 0]


class _GatherLogSoftmax(torch.autograd.Function):
    """Compute `log_softmax(logits)[rows, tokens]` in float32, converting a few rows at a time."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, rows: Tensor, tokens: Tensor) -> Tensor:
        normalisers = torch.cat([_logsumexp(part.float()) for part in _split_rows(logits, logits)])
        logprobs = logits[rows, tokens] - normalisers[rows]
        ctx.save_for_backward(logits, rows, tokens, logprobs)
        return logprobs

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None]:
        logits, rows, tokens, logprobs = ctx.saved_tensors
        (grad_logprobs,) = grads
        row_totals = logprobs.new_zeros(len(logits)).index_add_(0, rows, grad_logprobs)
        grad_logits = torch.empty_like(logits)
        parts = [_split_rows(tensor, logits) for tensor in (grad_logits, logits, row_totals)]
        for grad_part, logits_part, totals_part in zip(*parts, strict=True):
            grad_part.copy_(logits_part.float().softmax(-1).mul_(-totals_part[:, None]))

        # Several examples may train the same token in the same row, so their gradients are summed.
        # `torch.unique` would number those cells too, but it waits for the device.
        flat_indices = rows * logits.shape[1] + tokens
        cell = torch.searchsorted(flat_indices.sort().values, flat_indices)
        cell_totals = torch.zeros_like(logprobs).index_add_(0, cell, grad_logprobs)[cell]
        # At a target the two terms nearly cancel, so they are subtracted before any rounding.
        grad_targets = cell_totals - row_totals[rows] * logprobs.exp()
        grad_logits[rows, tokens] = grad_targets.to(grad_logits.dtype)
        return grad_logits, None, None


def _logsumexp(logits: Tensor) -> Tensor:
    """Compute `logsumexp` through `log_softmax`, because only that has a fused kernel."""
    return logits.amax(-1) - logits.log_softmax(-1).amax(-1)


def _split_rows(tensor: Tensor, logits: Tensor) -> Sequence[Tensor]:
    """Split a tensor with the rows of `logits`, so that a part of those stays in a CPU's cache."""
    logits_per_part = 2**18 if logits.is_cpu else 2**26
    return tensor.split(max(logits_per_part // logits.shape[1], 1))
