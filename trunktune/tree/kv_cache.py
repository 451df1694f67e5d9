"""Cache the keys and values of a batch for generation, holding the common prefix only once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from trunktune.tree.attention import AttentionLayer, Layout
from trunktune.tree.logprobs import layout_for, node_logits
from trunktune.tree.merge import Example, Ids, TokenTree, shared_length
from trunktune.tree.padded_generation import rotation_depends_on_length
from trunktune.tree.recurrence import Recurrence
from trunktune.tree.rounding import round_up
from trunktune.tree.segments import SegmentLayout
from trunktune.tree.state_cache import StateCache


@dataclass
class LayerCache:
    """The prefix's tensors are (heads, tokens, size), and the rows' (rows, heads, slots, size)."""

    prefix_keys: Tensor
    prefix_values: Tensor
    row_keys: Tensor
    row_values: Tensor

    def attend(self, query: Tensor, mask: Tensor, layer: AttentionLayer) -> Tensor:
        """Attend from one token of each row. `mask` is added to the prefix's and slots' scores."""
        key_heads, prefix_length, _ = self.prefix_keys.shape
        # The axes are: r for rows, h for key heads, g for the query heads that share a key head,
        # t for tokens and d for the head size.
        queries = (query[:, :, 0] * layer.scale).unflatten(1, (key_heads, -1))
        prefix_scores = torch.einsum("rhgd,htd->rhgt", queries, self.prefix_keys)
        row_scores = queries @ self.row_keys.mT
        scores = layer.apply_softcap(torch.cat([prefix_scores, row_scores], dim=-1))
        scores.add_(mask)
        weights = layer.softmax(scores, sink_shape=(key_heads, -1, 1)).to(self.row_values.dtype)
        output = weights[..., prefix_length:] @ self.row_values
        output += torch.einsum("rhgt,htd->rhgd", weights[..., :prefix_length], self.prefix_values)
        return output.flatten(1, 2)[:, None]


class SharedPrefixCache:
    """A layout that reads the prompts' tree part by part, and then one new token for each row.

    Each row's tokens after the prefix are aligned to the right, so that every new token lands in
    the same slot. The slots grow a block at a time, and are read whole: a bfloat16 product on a
    CPU would copy a slice of a larger cache, and compile a kernel for each new length.
    """

    def __init__(self, tree: TokenTree, device: torch.device) -> None:
        self.device = device
        self.tree = tree
        self.tree_size = len(tree.tokens)
        self.partly_read: dict[nn.Module, tuple[Tensor, Tensor]] = {}
        self.layers: dict[nn.Module, LayerCache] = {}
        self.states = StateCache(tree)
        self.masks: dict[int | None, Tensor] = {}
        self.prefix_length = min(shared_length(tree.paths[0], path) for path in tree.paths)
        suffixes = [path[self.prefix_length :] for path in tree.paths]
        self.used_slots = max(len(suffix) for suffix in suffixes)
        aligned = [np.pad(suffix, (self.used_slots - len(suffix), 0)) for suffix in suffixes]
        self.row_nodes = torch.from_numpy(np.stack(aligned)).to(device)
        left_padding = [self.used_slots - len(suffix) for suffix in suffixes]
        self.left_padding = torch.tensor(left_padding, device=device)

    def start_part(self, layout: Layout, part: slice = slice(None)) -> None:
        """Say which part of the prompts' tree the model reads next, and with which layout."""
        self.prompt_layout = layout
        self.states.start_part(range(self.tree_size)[part])

    def add_slot(self) -> Tensor:
        """Make room for one more token in every row, and return its position ids."""
        self.used_slots += 1
        self.masks.clear()
        return (self.prefix_length + self.used_slots - 1 - self.left_padding)[:, None]

    def remove_rows(self, finished: Tensor) -> Tensor:
        """Move the last rows into the finished ones' places; return the rows' former indices."""
        remaining = int((~finished).sum())
        holes = finished[:remaining].nonzero()[:, 0]
        movers = (~finished[remaining:]).nonzero()[:, 0] + remaining
        for cache in self.layers.values():
            cache.row_keys[holes] = cache.row_keys[movers]
            cache.row_values[holes] = cache.row_values[movers]
            cache.row_keys = cache.row_keys[:remaining]
            cache.row_values = cache.row_values[:remaining]
        self.states.move_rows(holes, movers, remaining)
        order = torch.arange(remaining, device=finished.device).index_copy(0, holes, movers)
        self.left_padding = self.left_padding[order]
        return order

    def recur(self, recurrence: Recurrence, *inputs: Tensor) -> Tensor:
        return self.states.recur(recurrence, *inputs)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, layer: AttentionLayer) -> Tensor:
        if layer.module not in self.layers:
            return self._attend_to_prompts(query, key, value, layer)

        cache = self.layers[layer.module]
        if cache.row_keys.shape[2] < self.used_slots:
            cache.row_keys = self._grow(cache.row_keys)
            cache.row_values = self._grow(cache.row_values)
        cache.row_keys[:, :, self.used_slots - 1] = key[:, :, 0]
        cache.row_values[:, :, self.used_slots - 1] = value[:, :, 0]

        mask = self._mask(layer.window, query.dtype, cache.row_keys.shape[2])
        return cache.attend(query, mask, layer)

    def _attend_to_prompts(
        self, query: Tensor, key: Tensor, value: Tensor, layer: AttentionLayer
    ) -> Tensor:
        """Attend to one part of the prompts' tree, and fill the layer's cache after the last."""
        if layer.module in self.partly_read:
            earlier_keys, earlier_values = self.partly_read.pop(layer.module)
            key = torch.cat([earlier_keys, key], 2)
            value = torch.cat([earlier_values, value], 2)
        if key.shape[2] < self.tree_size:
            # A value may be a view, which would keep the queries beside it alive.
            self.partly_read[layer.module] = (key.contiguous(), value.contiguous())
        else:
            self.layers[layer.module] = self._store_prompts(layer.module, key[0], value[0])
        return self.prompt_layout.attend(query, key, value, layer)

    def _store_prompts(self, module: nn.Module, keys: Tensor, values: Tensor) -> LayerCache:
        """Turn a layer's keys and values of the whole tree, (heads, nodes, size), into a cache."""
        return LayerCache(
            prefix_keys=keys[:, : self.prefix_length].clone(),
            prefix_values=values[:, : self.prefix_length].clone(),
            row_keys=self._grow(keys[:, self.row_nodes].transpose(0, 1)),
            row_values=self._grow(values[:, self.row_nodes].transpose(0, 1)),
        )

    def _grow(self, states: Tensor) -> Tensor:
        """Copy the rows' keys or values into a tensor with a round number of slots."""
        rows, heads, slots, size = states.shape
        grown = states.new_zeros(rows, heads, round_up(self.used_slots), size)
        grown[:, :, :slots] = states
        return grown

    def _mask(self, window: int | None, dtype: torch.dtype, slots: int) -> Tensor:
        """Return the additive mask that hides padding, unused slots and tokens past the window."""
        if window not in self.masks:
            columns = torch.arange(self.prefix_length + slots, device=self.left_padding.device)
            after_prefix = columns >= self.prefix_length
            depths = columns - after_prefix * self.left_padding[:, None]
            newest = self.prefix_length + self.used_slots - 1
            is_padding = after_prefix & (depths < self.prefix_length)
            hidden = is_padding | (columns > newest)
            if window is not None:
                hidden |= depths[:, newest, None] - depths >= window
            self.masks[window] = torch.where(hidden, float("-inf"), 0.0).to(dtype)[:, None, None]
        return self.masks[window]


def tree_of_prompts(prompts: Sequence[Ids]) -> TokenTree:
    # A stand-in target after each prompt makes the tree ask for the logits there.
    return TokenTree.merge([Example.of(prompt, [0]) for prompt in prompts])


def read_prompts(model: PreTrainedModel, cache: SharedPrefixCache, pass_tokens: int) -> Tensor:
    """Fill the cache, in passes of at most `pass_tokens`; return the logits after each prompt."""
    tree = cache.tree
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


def read_next_tokens(model: PreTrainedModel, cache: SharedPrefixCache, tokens: Tensor) -> Tensor:
    """Add a token to each row of the cache, and return the logits after it."""
    output = model(
        input_ids=tokens, position_ids=cache.add_slot(), use_cache=False, tree_layout=cache
    )
    return output.logits[:, -1]
