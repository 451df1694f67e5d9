"""Hold a batch's keys and values at fixed addresses and in fixed shapes, as a CUDA graph needs."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from trunktune.tree.attention import AttentionLayer
from trunktune.tree.kv_cache import LayerCache, SharedPrefixCache
from trunktune.tree.recurrence import Recurrence
from trunktune.tree.rounding import power_of_two, round_up

MIN_PREFIX_TOKENS = 128
MIN_SLOTS = 64


@dataclass(frozen=True)
class CacheShape:
    """The room for the common prefix, and for each row's tokens after it."""

    prefix: int
    rows: int
    slots: int

    @property
    def tokens(self) -> int:
        return self.prefix + self.rows * self.slots

    def padded(self, max_tokens: int) -> "CacheShape | None":
        """Return a shape that other batches will have too, or else a tighter one that fits."""
        slots = power_of_two(max(self.slots, MIN_SLOTS))
        if self.slots > MIN_SLOTS and self.slots <= slots * 3 // 4:
            slots = slots * 3 // 4  # Every step reads all the slots, so their sizes are finer.
        prefix = power_of_two(max(self.prefix, MIN_PREFIX_TOKENS))
        common = CacheShape(prefix, power_of_two(self.rows), slots)
        tight = CacheShape(round_up(self.prefix), self.rows, round_up(self.slots))
        return next((shape for shape in (common, tight) if shape.tokens <= max_tokens), None)


class CacheMemory:
    """Holds room for `tokens` in each layer. The caches of all shapes are views of it."""

    def __init__(self, tokens: int) -> None:
        self.tokens = tokens
        self.layers: dict[nn.Module, tuple[Tensor, Tensor]] = {}

    def allocate(self, module: nn.Module, keys: Tensor, values: Tensor) -> None:
        """Make a layer's room, unless it has it, for states like these (heads, tokens, size)."""
        if module not in self.layers:
            self.layers[module] = (self._room_for(keys), self._room_for(values))

    def view(self, module: nn.Module, shape: CacheShape) -> LayerCache:
        keys, values = self.layers[module]
        prefix_keys, row_keys = _divide(keys, shape)
        prefix_values, row_values = _divide(values, shape)
        return LayerCache(prefix_keys, prefix_values, row_keys, row_values)

    def _room_for(self, states: Tensor) -> Tensor:
        heads, _, size = states.shape
        return states.new_empty(self.tokens, heads, size)


def _divide(room: Tensor, shape: CacheShape) -> tuple[Tensor, Tensor]:
    """Return two contiguous views: the prefix's part of the room, and the rows' part."""
    _, heads, size = room.shape
    prefix = room[: shape.prefix].view(heads, shape.prefix, size)
    rows = room[shape.prefix : shape.tokens].view(shape.rows, heads, shape.slots, size)
    return prefix, rows


class PreallocatedCache(SharedPrefixCache):
    """Reads the prompts straight into a `CacheMemory`. It can then take ordinary steps there."""

    def place_in(self, memory: CacheMemory, shape: CacheShape) -> None:
        self.memory = memory
        self.shape = shape

    def _store_prompts(self, module: nn.Module, keys: Tensor, values: Tensor) -> LayerCache:
        self.memory.allocate(module, keys, values)
        padded = self.memory.view(module, self.shape)
        prefix_keys, row_keys = self._fill(padded.prefix_keys, padded.row_keys, keys)
        prefix_values, row_values = self._fill(padded.prefix_values, padded.row_values, values)
        return LayerCache(prefix_keys, prefix_values, row_keys, row_values)

    def _fill(self, prefix: Tensor, rows: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        """Copy the tree's states in, and return the prefix and the rows without their padding."""
        # No mask could hide a NaN that an earlier batch, or another tensor, has left here.
        prefix = prefix.zero_()[:, : self.prefix_length]
        rows = rows.zero_()[: len(self.row_nodes)]
        prefix.copy_(states[:, : self.prefix_length])
        rows[:, :, : self.used_slots] = states[:, self.row_nodes].transpose(0, 1)
        return prefix, rows


class StaticStep:
    """A layout that reads one new token for each row, with all that varies held in tensors.

    As in `SharedPrefixCache`, every row's new token lands in the same slot. Rows that are padding,
    or finished, are computed like the others, and no other row sees them.
    """

    def __init__(self, memory: CacheMemory, shape: CacheShape, device: torch.device) -> None:
        self.memory = memory
        self.shape = shape
        self.device = device
        self.tokens = torch.zeros(shape.rows, 1, dtype=torch.long, device=device)
        self.left_padding = torch.zeros_like(self.tokens)
        self.last_positions = torch.zeros_like(self.tokens)
        self.prefix_length = self.tokens.new_zeros(1)
        self.slot = self.tokens.new_zeros(1)
        self._masks: dict[int | None, Tensor] = {}

    def start_batch(self, cache: SharedPrefixCache, last_positions: list[int]) -> None:
        """Take over from a cache that has read the prompts. No row will pass its last position."""
        rows = len(last_positions)
        self.left_padding.zero_()[:rows, 0] = cache.left_padding
        self.last_positions.zero_()[:rows, 0] = torch.tensor(last_positions, device=self.device)
        self.prefix_length.fill_(cache.prefix_length)

    def set_inputs(self, tokens: Tensor, slot: int) -> None:
        self.tokens[: len(tokens)] = tokens
        self.slot.fill_(slot)

    def run(self, model: nn.Module) -> Tensor:
        """Return the logits after the new tokens. Running it twice does no harm."""
        positions = torch.minimum(self._newest_depths(), self.last_positions)
        output = model(
            input_ids=self.tokens, position_ids=positions, use_cache=False, tree_layout=self
        )
        self._masks.clear()
        return output.logits[:, -1]

    def attend(self, query: Tensor, key: Tensor, value: Tensor, layer: AttentionLayer) -> Tensor:
        cache = self.memory.view(layer.module, self.shape)
        cache.row_keys.index_copy_(2, self.slot, key)
        cache.row_values.index_copy_(2, self.slot, value)
        if layer.window not in self._masks:
            self._masks[layer.window] = self._mask(layer.window, query.dtype)
        return cache.attend(query, self._masks[layer.window], layer)

    def recur(self, recurrence: Recurrence, *inputs: Tensor) -> Tensor:
        raise TypeError("A static cache holds no recurrent states.")

    def _newest_depths(self) -> Tensor:
        return self.prefix_length + self.slot - self.left_padding

    def _mask(self, window: int | None, dtype: torch.dtype) -> Tensor:
        """Return the additive mask that hides padding, unused slots and tokens past the window."""
        prefix_depths = torch.arange(self.shape.prefix, device=self.device)
        slots = torch.arange(self.shape.slots, device=self.device)
        sees_prefix = (prefix_depths < self.prefix_length).expand(self.shape.rows, -1)
        sees_slots = (self.left_padding <= slots) & (slots <= self.slot)
        if window is not None:
            sees_prefix = sees_prefix & (self._newest_depths() - prefix_depths < window)
            sees_slots &= self.slot - slots < window
        hidden = ~torch.cat([sees_prefix, sees_slots], 1)[:, None, None]
        return torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, -math.inf)
