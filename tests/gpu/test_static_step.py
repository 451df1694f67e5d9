"""The compiled and captured training step gives the loss and gradients of plain transformers."""

import pytest
import torch

from static_steps import LORA, assert_step_equals_rows, model_pair, run_passes, static_step
from tiny import gradient, related_examples, relative_error, row_loss
from trunktune.training.static import compiled_model
from trunktune.training.static.sizes import Size
from trunktune.tree.merge import TokenTree

# Each of these trees takes two blocks of flex attention.
FIRST, SECOND = (related_examples(seed, count=2, prefix=135)[:2] for seed in (0, 1))
LARGER = related_examples(seed=2, count=2, prefix=270)[:2]


@pytest.fixture
def make_step(device):
    """`--device cpu` only tries the tests themselves, so it leaves the slow compiling out."""
    torch.compiler.reset()
    options = {} if device.type == "cuda" else {"compiler": lambda function: function}
    return lambda model, dtype=torch.float32: static_step(model, dtype, **options)


@pytest.mark.parametrize(("family", "lora"), [("llama", LORA), ("gemma2", None)])
def test_replays_follow_new_trees_and_new_weights(family, lora, make_step, device):
    """Gemma 2 has a window in every other layer, and caps its scores and its logits."""
    model, plain = model_pair(family, lora, device)
    step = make_step(model)
    for passes in ([FIRST], [SECOND, FIRST]):
        assert_step_equals_rows(step, plain, passes, tolerance=1e-3)
    assert len(step.passes) == 1


def test_two_sizes_share_their_memory_and_their_gradients(make_step, device):
    model, plain = model_pair(device=device)
    step = make_step(model)
    for passes in ([FIRST, LARGER], [LARGER, SECOND, LARGER]):
        assert_step_equals_rows(step, plain, passes, tolerance=1e-3)
    assert len(step.passes) == 2


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 0.15), (torch.float16, 0.03)])
def test_16_bits_pass_the_check_and_stay_near_float32(dtype, tolerance, make_step, device):
    model, plain = model_pair(device=device, initializer_range=0.05)
    for weight in model.parameters():
        if not weight.requires_grad:
            weight.data = weight.data.to(dtype)
    model.forward = torch.autocast(device.type, dtype)(model.forward)
    step = make_step(model, dtype)
    run_passes(step, [FIRST, SECOND])
    row_loss(plain, FIRST + SECOND).backward()
    assert step.passes
    assert relative_error(gradient(model), gradient(plain)) < tolerance


def test_a_step_never_waits_for_the_gpu(make_step, cuda):
    model, _ = model_pair(device=cuda)
    step = make_step(model)
    run_passes(step, [FIRST])
    torch.cuda.set_sync_debug_mode("error")
    try:
        run_passes(step, [SECOND])
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert list(step.passes) == [Size.of(TokenTree.merge(SECOND)).rounded_up()]


def test_training_goes_on_after_a_capture_has_failed(make_step, cuda, monkeypatch, caplog):
    def waiting_forward(compiled, tree):
        logprobs = forward(compiled, tree)
        logprobs.sum().item()
        return logprobs

    forward = compiled_model.CompiledModel.forward
    monkeypatch.setattr(compiled_model.CompiledModel, "forward", waiting_forward)
    model, plain = model_pair(device=cuda)
    step = make_step(model)
    assert_step_equals_rows(step, plain, [FIRST, SECOND], tolerance=1e-3)
    assert "The static step is switched off" in caplog.text and "synchroniz" in caplog.text
