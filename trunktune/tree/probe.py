"""Find out, once at load, whether a model gives the same numbers on a tree as on separate rows."""

import logging
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from trunktune.runtime.private.transformers_internals import attention_implementation
from trunktune.tree.attention import TREE_ATTENTION, AttentionLayer, uses_tree_attention
from trunktune.tree.logprobs import node_logits, token_logprobs
from trunktune.tree.merge import Example, TokenTree
from trunktune.tree.output_head import LogitTransform
from trunktune.tree.recurrence import Recurrence
from trunktune.tree.recurrent_layers import adapt_recurrent_layers
from trunktune.tree.segments import SegmentLayout

logger = logging.getLogger(__name__)


def enable_trees(model: PreTrainedModel) -> bool:
    """Switch the model to tree attention, and return whether that worked.

    A model that cannot take a tree keeps its attention, and a warning gives the reason.
    """
    original_attention = attention_implementation(model.config)
    was_training = model.training
    devices = set(getattr(model, "hf_device_map", {}).values())
    if len(devices) > 1:
        # `logits_to_keep` is on the first device, and it indexes the last layer's states.
        model.get_decoder().register_forward_hook(partial(_move_hidden_states, model.device))
    model.eval()
    model.logit_transform = _find_logit_transform(model)
    unsupported_reason = _try_tree_attention(model)
    model.train(was_training)
    if unsupported_reason:
        model.set_attn_implementation(original_attention)
        logger.warning(
            f"This model cannot take a token tree: {unsupported_reason}. It runs on plain rows, "
            "which gives the same result more slowly."
        )
    return unsupported_reason is None


def _move_hidden_states(
    device: torch.device, _module: object, _inputs: object, outputs: Any
) -> None:
    outputs.last_hidden_state = outputs.last_hidden_state.to(device)


@torch.no_grad()
def _find_logit_transform(model: PreTrainedModel) -> LogitTransform | None:
    """Return the transform that the config describes, or None if the model does something else."""
    head = model.get_output_embeddings()
    if head is None:
        return None
    head_outputs: list[Tensor] = []

    def replace_output(_module: object, _inputs: object, output: Tensor) -> Tensor:
        # This range is wide enough to reach any soft cap.
        head_outputs.append(torch.linspace(-90, 90, output.numel()).to(output).view_as(output))
        return head_outputs[0].clone()

    with head.register_forward_hook(replace_output):
        ids = torch.zeros(1, 1, dtype=torch.long, device=model.device)
        logits = model(input_ids=ids, use_cache=False).logits
    if len(head_outputs) != 1 or head_outputs[0].shape != logits.shape:
        return None
    transform = LogitTransform.from_config(model.config.get_text_config())
    expected = transform(head_outputs[0]).to(logits)
    return transform if torch.allclose(expected, logits, rtol=0.01) else None


class _RecordingLayout(SegmentLayout):
    """Records the recurrent layers that call it, and the window of each attention layer."""

    def __init__(self, tree: TokenTree, device: torch.device) -> None:
        super().__init__(tree, device)
        self.windows: list[int | None] = []
        self.recurrent_layers: set[nn.Module] = set()

    def recur(self, recurrence: Recurrence, *inputs: Tensor) -> Tensor:
        self.recurrent_layers.add(recurrence.module)
        return super().recur(recurrence, *inputs)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, layer: AttentionLayer) -> Tensor:
        self.windows.append(layer.window)
        return super().attend(query, key, value, layer)


@torch.no_grad()
def _try_tree_attention(model: PreTrainedModel) -> str | None:
    """Switch to tree attention and run a small tree. Return why it is unsupported, or None."""
    config = model.config.get_text_config()
    layer_types = set(getattr(config, "layer_types", None) or [])
    if adapt_recurrent_layers(model):
        layer_types -= {"conv", "linear_attention"}
    if other_types := layer_types - {"full_attention", "sliding_attention"}:
        return f"it has layers of the type {', '.join(sorted(other_types))}"

    prompt, *answers = np.random.default_rng(0).integers(config.vocab_size, size=(3, 6))
    tree = TokenTree.merge([Example.of(prompt, answer) for answer in answers])
    model.set_attn_implementation("eager")  # The only one that every model has in full.
    expected = token_logprobs(model, tree)
    model.set_attn_implementation(TREE_ATTENTION)
    if not uses_tree_attention(model):
        return "its attention cannot be replaced"

    layout = _RecordingLayout(tree, model.device)
    try:
        logits = node_logits(model, tree, tree.target_nodes, layout)
        actual = logits.float().log_softmax(-1)[np.arange(len(expected)), tree.target_tokens]
    except (TypeError, ValueError, AttributeError, IndexError, RuntimeError) as error:
        return f"its forward pass fails on a tree ({error})"
    if len(layout.windows) + len(layout.recurrent_layers) < config.num_hidden_layers:
        return "some of its layers mix tokens without attention"
    # The trial is too short to show a window's effect, so check that the layers pass theirs on.
    has_window = getattr(config, "sliding_window", None) and layer_types != {"full_attention"}
    if has_window and not any(layout.windows):
        return "it applies its sliding window through the attention mask"
    is_exact = model.dtype == torch.float32 and not getattr(model, "is_quantized", False)
    tolerance = (1e-4 if is_exact else 3e-2) * expected.abs().mean()
    if (actual - expected).abs().mean() <= tolerance:  # This is false for NaN, as it must be.
        return None
    return "a trial gave different numbers than plain rows"
