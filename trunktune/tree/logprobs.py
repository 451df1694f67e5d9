"""Compute the log-probability of every target token of a tree. Every loss is built on this."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from trunktune.tree.attention import Layout, uses_tree_attention
from trunktune.tree.budget import Budget
from trunktune.tree.flex import FlexWithFallbackLayout
from trunktune.tree.merge import Example, Indices, TokenTree
from trunktune.tree.output_head import gather_logprobs
from trunktune.tree.rounding import pad_indices, pad_tree
from trunktune.tree.segments import SegmentLayout
from trunktune.tree.transfer import to_device


def token_logprobs(model: nn.Module, tree: TokenTree) -> Tensor:
    """Return one float32 value for each target, in the tree's order of targets."""
    device = _device_of(model)
    if uses_tree_attention(model):
        nodes, target_rows = np.unique(tree.target_nodes, return_inverse=True)
        if device.type == "cpu":
            tree = pad_tree(tree)
            nodes = pad_indices(nodes)
        row_count = len(nodes)
        forward = partial(node_logits, model, tree, nodes, layout_for(tree, device))
    else:
        inputs = [torch.from_numpy(example.inputs.astype(np.int64)) for example in tree.examples]
        ids = to_device(pad_sequence(inputs, batch_first=True).numpy(), device)
        target_rows = tree.target_examples * ids.shape[1] + tree.depths[tree.target_nodes]
        row_count = ids.numel()
        forward = partial(_padded_batch_logits, model, ids)
    tokens = to_device(tree.target_tokens, device)
    return gather_logprobs(model, forward, row_count, to_device(target_rows, device), tokens)


def idle_pass(model: nn.Module) -> Tensor:
    """Return a loss of zero, for a process with no work that must still synchronise with others."""
    return 0 * token_logprobs(model, TokenTree.merge([Example.of([0], [0])])).sum()


@torch.no_grad()
def example_logprobs(
    model: nn.Module,
    examples: Sequence[Example],
    budget: Budget,
    advance: Callable[[int], None] = lambda examples: None,
) -> list[Tensor]:
    """Return the log-probabilities of each example's targets, without gradients.

    `advance` is called after each pass with the number of examples in it.
    """
    results: dict[int, Tensor] = {}
    for indices in budget.split([[example] for example in examples]):
        if not indices:
            idle_pass(model)
            continue
        batch = [examples[index] for index in indices]
        logprobs = token_logprobs(model, TokenTree.merge(batch))
        by_example = logprobs.split([example.target_count for example in batch])
        results.update(zip(indices, by_example, strict=True))
        advance(len(batch))
    return [results[index] for index in range(len(examples))]


def layout_for(tree: TokenTree, device: torch.device) -> Layout:
    if device.type == "cuda":
        return FlexWithFallbackLayout(tree, device)
    return SegmentLayout(tree, device)


def node_logits(
    model: nn.Module, tree: TokenTree, nodes: Indices, layout: Layout, part: slice = slice(None)
) -> Tensor:
    """Run the model on `part` of the tree, and return the logits at `nodes`, counted within it.

    This goes through the model's own `forward`, which holds DDP's hooks and any logit scaling.
    """
    device = _device_of(model)
    output = model(
        input_ids=to_device(tree.tokens[part], device)[None],
        position_ids=to_device(tree.depths[part], device)[None],
        logits_to_keep=to_device(nodes, device),
        use_cache=False,
        tree_layout=layout,
    )
    return output.logits.squeeze(0)


def _padded_batch_logits(model: nn.Module, ids: Tensor) -> Tensor:
    """Run a model that cannot take a tree. Padding on the right is invisible to a causal model."""
    output = model(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False)
    return output.logits.flatten(0, 1)


def _device_of(model: nn.Module) -> torch.device:
    return next(model.parameters()).device
