"""Compute the gated delta rule for one token, or for one short chunk, with few large temporaries.

At each token the state decays, the key recalls a value from it, and `strength` times that value's
error is written back under the key. The query then reads the state. Queries and keys count only by
their direction. States are (rows, heads, key size, value size), in float32.
"""

import torch
from torch import Tensor

CPU_STATE_BYTES_PER_CALL = 2**22
"""A CPU takes rows in groups whose states stay in its cache."""


def advance_one_token(
    states: Tensor, query: Tensor, key: Tensor, value: Tensor, log_decay: Tensor, strength: Tensor
) -> Tensor:
    """Take (rows, heads, ...) inputs, update the states in place, and return the outputs."""
    query = query * (_inverse_length(query) * query.shape[-1] ** -0.5)
    key = key * _inverse_length(key)
    decay = log_decay.exp()[..., None, None]
    readers = torch.stack([key, query], -2) * decay
    overlap = (query * key).sum(-1, keepdim=True)
    outputs = torch.empty_like(value)
    group_size = len(states)
    if states.is_cpu:
        group_size = max(CPU_STATE_BYTES_PER_CALL // states[0].nbytes, 1)
    with torch.autocast(states.device.type, enabled=False):
        for start in range(0, len(states), group_size):
            rows = slice(start, start + group_size)
            recalled, answer = (readers[rows] @ states[rows]).unbind(-2)
            written = (value[rows] - recalled) * strength[rows, :, None]
            states[rows].mul_(decay[rows]).addcmul_(key[rows, :, :, None], written[:, :, None])
            outputs[rows] = answer + overlap[rows] * written
    return outputs


def advance_one_chunk(
    states: Tensor, query: Tensor, key: Tensor, value: Tensor, log_decay: Tensor, strength: Tensor
) -> tuple[Tensor, Tensor]:
    """Take (rows, tokens, heads, ...) inputs; return the outputs likewise, and the new states.

    What a token writes depends on what the earlier ones wrote, which is one triangular system.
    Lengths and decays scale the small matrices between tokens, and not the wide vectors.
    """
    dtype = value.dtype
    length, key_size = key.shape[1], key.shape[-1]
    readers = torch.cat([key.transpose(1, 2), query.transpose(1, 2)], 2)
    keys = readers[:, :, :length]
    key_scale, query_scale = _inverse_length(readers).chunk(2, 2)
    query_scale = query_scale * key_size**-0.5
    strength = strength.mT[..., None].float()

    log_kept = log_decay.mT.cumsum(-1)[..., None]
    kept = log_kept.exp()
    is_later = torch.ones(length, length, dtype=torch.bool, device=key.device).triu(1)
    # This is how much of what each token (column) wrote is left at each later one (row).
    left = (log_kept - log_kept.mT).masked_fill(is_later, float("-inf")).exp() * key_scale.mT

    key_overlaps, query_overlaps = (readers @ keys.mT).chunk(2, 2)
    recalled, answers = (readers @ states.to(dtype)).chunk(2, 2)
    errors = torch.addcmul(value.transpose(1, 2), recalled, (-key_scale * kept).to(dtype))
    system = key_overlaps * left * (strength * key_scale)
    solution = torch.linalg.solve_triangular(
        system, torch.diag_embed(strength[..., 0]), upper=False, unitriangular=True
    )
    written = solution.to(dtype) @ errors

    from_chunk = (query_overlaps * left * query_scale).to(dtype) @ written
    outputs = torch.addcmul(from_chunk, answers, (query_scale * kept).to(dtype))
    additions = keys.mT @ (written * left[:, :, -1, :, None].to(dtype))
    return outputs.transpose(1, 2), torch.addcmul(additions, states, kept[:, :, -1:])


def _inverse_length(vectors: Tensor) -> Tensor:
    length = torch.linalg.vector_norm(vectors, dim=-1, keepdim=True, dtype=torch.float32)
    return torch.rsqrt(length.square() + 1e-6)
