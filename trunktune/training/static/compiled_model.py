"""Run transformers' own model on a padded tree, with each decoder layer and the head compiled."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.modeling_layers import GradientCheckpointingLayer

from trunktune.runtime.private.torch_internals import allow_recompilations
from trunktune.training.static.joined_lora import joined_attributes
from trunktune.training.static.padded_tree import PaddedTree
from trunktune.tree.output_head import LogitTransform

Compiler = Callable[[Callable[..., Any]], Callable[..., Any]]


def compile_for_fixed_shapes(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile into one graph or fail: outside a graph, flex attention builds all the scores."""
    allow_recompilations(64)
    return torch.compile(function, fullgraph=True, dynamic=False, **options)


def decoder_layers(model: Any) -> list[nn.Module]:
    modules = model.get_decoder().modules()
    return [module for module in modules if isinstance(module, GradientCheckpointingLayer)]


class CompiledModel(nn.Module):
    """Layers of one kind share their compiled code. Between passes, the model is as it was."""

    def __init__(self, model: Any, compiler: Compiler) -> None:
        super().__init__()
        self.model = model
        self.layers = decoder_layers(model)
        self.run_layer = compiler(_run_layer)
        self.run_head = compiler(_run_head)

    def forward(self, tree: PaddedTree) -> Tensor:
        """Return the log-probability of each target, including those that are padding."""
        logprobs: list[Tensor] = []

        def score_targets(head: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
            """Fill `logprobs`, and leave the model a single row to compute logits for."""
            (states,) = inputs
            target_states = states[0].index_select(0, tree.inputs["target_nodes"])
            tokens = tree.inputs["target_tokens"]
            logprobs.append(self.run_head(head, self.model.logit_transform, target_states, tokens))
            return states[:, :1].detach()

        with ExitStack() as changes:
            for projection, attributes in joined_attributes(self.layers).items():
                changes.enter_context(_overriding(projection, **attributes))
            for layer in self.layers:
                forward = partial(self._forward_layer, layer)
                changes.enter_context(_overriding(layer, forward=forward))
            # A hook runs inside the model's pass, where autocast is on.
            head = self.model.get_output_embeddings()
            changes.enter_context(head.register_forward_pre_hook(score_targets))
            self.model(
                input_ids=tree.inputs["tokens"][None],
                position_ids=tree.inputs["depths"][None],
                use_cache=False,
                tree_layout=tree,
            )
        return logprobs.pop()

    def _forward_layer(self, layer: nn.Module, states: Tensor, *args: Any, **kwargs: Any) -> Any:
        if not states.requires_grad:  # Frozen embeddings would give the first layer its own code.
            states = states.detach().requires_grad_()
        return self.run_layer(layer, states, *args, **kwargs)


def _run_layer(layer: nn.Module, *args: Any, **kwargs: Any) -> Any:
    return type(layer).forward(layer, *args, **kwargs)


def _run_head(head: nn.Module, transform: LogitTransform, states: Tensor, tokens: Tensor) -> Tensor:
    logits = transform(head.forward(states)).float()
    return -nn.functional.cross_entropy(logits, tokens, reduction="none")


@contextmanager
def _overriding(module: nn.Module, **attributes: Any) -> Iterator[None]:
    own_attributes = vars(module)
    replaced = {name: own_attributes[name] for name in attributes if name in own_attributes}
    own_attributes.update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            del own_attributes[name]
        own_attributes.update(replaced)
