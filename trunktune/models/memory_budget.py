"""Estimate how much work fits in the free memory, and explain it when the memory runs out."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch.distributed.tensor import DTensor
from transformers import PreTrainedModel

from trunktune.errors import UserError
from trunktune.runtime.limits import free_memory
from trunktune.tree.attention import uses_tree_attention
from trunktune.tree.budget import Budget
from trunktune.tree.cache_size import bytes_per_cached_token, delta_rule_width, layer_configs
from trunktune.tree.cuda_graph import idle_graph_bytes

# Larger passes gain little speed, as the matrix products already run at their full rate.
MAX_TOKENS_PER_PASS = {"cpu": 2048, "mps": 4096, "cuda": 32_768}
MIN_CPU_CACHE_BYTES = 0.6e9
BYTES_PER_LOGIT = 10  # A logit and its gradient in float32, with some to spare.
BYTES_PER_TRAINED_WEIGHT = 12  # A gradient and Adam's two moments in float32.
DELTA_RULE_BYTES_PER_CHANNEL = 80  # The rule keeps float32 copies, and a state for each chunk.


@dataclass(frozen=True)
class Memory:
    """Estimates what a loaded model can do with the memory that is still free."""

    model: PreTrainedModel

    def budget(self, checkpointing: bool = False, longest: int = 0) -> Budget:
        """Return the limits of one pass, given the length of the `longest` example."""
        max_tokens = MAX_TOKENS_PER_PASS[self.model.device.type]
        # Long examples can only share a prefix if a pass has room for two of them.
        wanted_tokens = max(max_tokens, 2 * longest)
        bytes_per_target = BYTES_PER_LOGIT * self.model.config.get_text_config().vocab_size
        return Budget(
            tokens=min(wanted_tokens, self._tokens_that_fit(checkpointing)),
            targets=min(max_tokens, int(0.2 * self._free_bytes() / bytes_per_target)),
            shares_prefixes=uses_tree_attention(self.model),
        )

    def needs_checkpointing(self, tokens: int) -> bool:
        """Return whether a pass of this many tokens fits only with activation checkpointing."""
        return self._tokens_that_fit(checkpointing=False) < tokens

    def has_room_for_copies(self, count: int) -> bool:
        """Return whether `count` copies of the weights fit, leaving most memory for activations."""
        return count * self._weight_bytes() < 0.3 * self._free_bytes()

    @property
    def bytes_per_cached_token(self) -> int:
        return bytes_per_cached_token(self.model)

    def cache_tokens(self) -> int:
        """Return how many tokens the key-value cache may hold during generation."""
        cache_bytes = 0.3 * self._free_bytes()
        if self.model.device.type == "cpu":
            # Each step reads all the weights, so a larger model gains more from a large batch.
            cache_bytes = min(cache_bytes, max(MIN_CPU_CACHE_BYTES, self._weight_bytes()))
        return int(cache_bytes / self.bytes_per_cached_token)

    def _tokens_that_fit(self, checkpointing: bool) -> int:
        itemsize = self.model.dtype.itemsize
        layers = layer_configs(self.model)
        bytes_by_layer = [_activation_bytes(kind, config, itemsize) for kind, config in layers]
        if checkpointing:
            layer_inputs = sum(config.hidden_size for _, config in layers)
            bytes_per_token = 2 * max(bytes_by_layer) + 4 * layer_inputs
        else:
            bytes_per_token = sum(bytes_by_layer)

        trained = [weight for weight in self.model.parameters() if weight.requires_grad]
        trained_count = sum(local_shard(weight).numel() for weight in trained)
        available = max(self._free_bytes() - BYTES_PER_TRAINED_WEIGHT * trained_count, 0)
        return int(0.55 * available / bytes_per_token)

    def _weight_bytes(self) -> int:
        return sum(local_shard(weight).nbytes for weight in self.model.parameters())

    def _free_bytes(self) -> int:
        device = self.model.device
        if device.type == "cuda":
            unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
            return torch.cuda.mem_get_info(device)[0] + unused - idle_graph_bytes(device)
        return free_memory() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def _activation_bytes(kind: str, config: Any, itemsize: int) -> int:
    """Estimate what one layer keeps of one token for the backward pass."""
    hidden_size = config.hidden_size
    intermediate_size = getattr(config, "intermediate_size", None)
    if not isinstance(intermediate_size, int):
        intermediate_size = 4 * hidden_size
    if getattr(config, "use_double_wide_mlp", False):
        intermediate_size *= 2
    values = 14 * hidden_size + 4 * intermediate_size
    experts = getattr(config, "num_experts_per_tok", None) or getattr(config, "top_k_experts", None)
    if isinstance(experts, int):
        expert_size = getattr(config, "moe_intermediate_size", None)
        expert_size = expert_size if isinstance(expert_size, int) else intermediate_size
        values = max(values, 14 * hidden_size + experts * (2 * hidden_size + 4 * expert_size))
    if kind == "linear_attention":
        return values * itemsize + DELTA_RULE_BYTES_PER_CHANNEL * delta_rule_width(config)
    return values * itemsize


def local_shard(tensor: torch.Tensor) -> torch.Tensor:
    """Return the part of a tensor that this process holds, which is all of an unsharded one."""
    return (tensor.to_local() if isinstance(tensor, DTensor) else tensor).detach()


def is_out_of_memory(error: Exception) -> bool:
    phrases = ("out of memory", "can't allocate memory")
    return isinstance(error, MemoryError) or any(phrase in str(error) for phrase in phrases)


@contextmanager
def explain_out_of_memory() -> Iterator[None]:
    """Turn running out of memory into a message that says what to change."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise UserError(
            "The model ran out of memory. In order of cost, try: a lower training.token_budget; "
            "training.activation_checkpointing: true; a lower prompt.max_length; "
            "base_model.quantization: 4bit; on several GPUs, training.sharding: fsdp; a smaller "
            "model. The batch size makes no difference to memory."
        ) from error
