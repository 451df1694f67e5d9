"""Build models and steps for the static step's tests, on a CPU and on a GPU."""

import copy

import torch
from peft import LoraConfig, get_peft_model

from tiny import gradient, relative_error, row_loss, tiny_model, with_trees
from trunktune.models.adapters import add_lora
from trunktune.training.static.sizes import AtAnyCost
from trunktune.training.static.step import StaticStep
from trunktune.tree.budget import Budget
from trunktune.tree.merge import TokenTree

LORA = {"r": 4, "lora_alpha": 6, "target_modules": "all-linear", "init_lora_weights": False}
BUDGET = Budget(tokens=4096, targets=4096)


def model_pair(family="llama", lora=LORA, device="cpu", **overrides):
    """Return our model, and the same one as plain transformers and peft run it."""
    # Flex attention takes no head smaller than 16.
    wide_heads = {"n_embd": 64} if family == "gpt2" else {"head_dim": 16}
    plain = tiny_model(family, **wide_heads | overrides)
    model = with_trees(plain)
    if lora:
        model = add_lora(model, **lora)
        plain = get_peft_model(plain, LoraConfig(**copy.deepcopy(lora)))
        plain.load_state_dict(model.state_dict())
    return model.to(device).train(), plain.to(device).train()


def static_step(model, dtype=torch.float32, **options):
    return StaticStep(model, dtype, BUDGET, AtAnyCost(), **options)


def run_passes(step, passes):
    """Take a step with one pass for each list of examples, and return the mean loss."""
    target_count = sum(example.target_count for examples in passes for example in examples)
    total = 0
    with step.step(steps_left=1) as logprobs_of:
        for examples in passes:
            loss = -logprobs_of(TokenTree.merge(examples)).sum() / target_count
            loss.backward()
            total = total + loss.detach()
    return total


def assert_step_equals_rows(step, plain, passes, tolerance=1e-4):
    """Compare loss and gradients, then move both models' weights in place, as an optimiser does."""
    found = run_passes(step, passes)
    expected = row_loss(plain, [example for examples in passes for example in examples])
    expected.backward()
    assert relative_error(found, expected) < tolerance
    assert relative_error(gradient(step.model), gradient(plain)) < tolerance
    with torch.no_grad():
        for ours, theirs in zip(step.model.parameters(), plain.parameters(), strict=True):
            if theirs.grad is not None:
                ours.copy_(theirs.sub_(0.05 * theirs.grad))
    step.model.zero_grad()
    plain.zero_grad()
