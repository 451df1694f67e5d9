"""The Muon optimiser (Jordan et al., 2024), applied to the two factors of each LoRA adapter.

A factor's gradient is dominated by a few directions. Muon orthogonalises it, so that a step moves
the factor equally far in each of its `r` directions.

torch has a Muon too, but it makes some thirty calls for each matrix, in bfloat16, which most CPUs
only emulate. An adapter has hundreds of small matrices in a few shapes, so this one stacks them.
"""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw
from transformers import TrainingArguments

from trunktune.models.adapters import trainable_weights
from trunktune.runtime.private.torch_internals import add_to_each, lerp_each, scale_each

MOMENTUM = 0.9
NEWTON_SCHULZ_STEPS = 5
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
# At full rank, this scale makes a step as large as a typical one of AdamW (Liu et al., 2025), so
# that both take about the same learning rate.
ADAMW_STEP_SIZE = 0.2


def muon_for(model: nn.Module, args: TrainingArguments) -> "Muon":
    """Return the optimiser of a model's trained weights."""
    factors: list[Tensor] = []
    others: list[Tensor] = []
    for name, weight in trainable_weights(model).items():
        is_factor = weight.ndim == 2 and (".lora_A." in name or ".lora_B." in name)
        (factors if is_factor else others).append(weight)
    groups = [
        {"params": factors, "is_orthogonalised": True, "weight_decay": args.weight_decay},
        {"params": others, "is_orthogonalised": False, "weight_decay": 0.0},
    ]
    defaults = {
        "lr": args.learning_rate,
        "betas": (args.adam_beta1, args.adam_beta2),
        "eps": args.adam_epsilon,
    }
    return Muon(groups, defaults)


class Muon(torch.optim.Optimizer):
    """Gives Muon's step to the groups that ask for it, and AdamW's to the others.

    The others hold what may be trained beside the factors, such as the embeddings of new tokens.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            if not group["is_orthogonalised"]:
                self._adamw_step(weights, group)
                continue
            weights_by_shape = defaultdict(list)
            for weight in weights:
                weights_by_shape[weight.shape, weight.dtype, weight.device].append(weight)
            for alike in weights_by_shape.values():
                self._muon_step(alike, group["lr"], group["weight_decay"])

    def _muon_step(self, weights: list[Any], rate: float, weight_decay: float) -> None:
        gradients = [weight.grad for weight in weights]
        momenta = self._state_tensors(weights, "momentum")
        lerp_each(momenta, gradients, 1 - MOMENTUM)
        nesterov_momenta = torch.stack(gradients).lerp_(torch.stack(momenta), MOMENTUM)
        updates = orthogonalise(nesterov_momenta.float()).to(weights[0].dtype)
        if weight_decay:
            scale_each(weights, 1 - rate * weight_decay)
        step_size = rate * ADAMW_STEP_SIZE * math.sqrt(max(weights[0].shape))
        add_to_each(weights, updates.unbind(), factor=-step_size)

    def _adamw_step(self, weights: list[Any], group: dict[str, Any]) -> None:
        adamw(
            weights,
            [weight.grad for weight in weights],
            self._state_tensors(weights, "exp_avg"),
            self._state_tensors(weights, "exp_avg_sq"),
            [],
            [self.state[weight].setdefault("step", torch.tensor(0.0)) for weight in weights],
            amsgrad=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=group["eps"],
            maximize=False,
        )

    def _state_tensors(self, weights: list[Tensor], name: str) -> list[Tensor]:
        """Return a running average for each weight, which starts at zero."""
        for weight in weights:
            if name not in self.state[weight]:
                self.state[weight][name] = torch.zeros_like(weight)
        return [self.state[weight][name] for weight in weights]


def orthogonalise(matrices: Tensor) -> Tensor:
    """Bring the singular values of each matrix in a stack close to 1. A zero matrix stays zero."""
    if matrices.shape[-2] > matrices.shape[-1]:
        return orthogonalise(matrices.mT).mT.contiguous()
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    # The iteration converges only from singular values of at most 1.
    matrices = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=1e-7)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=linear)
    return matrices
