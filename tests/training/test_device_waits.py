"""No pass of a training step waits for the device, or makes a shape that depends on its values.

A build of torch without CUDA cannot differentiate fake CUDA tensors, so whole steps run on the meta
device. Neither kind of tensor holds values, so `tolist`, `item` and `unique` fail by themselves.
"""

from collections import defaultdict

import pytest
import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fake_gpu import CUDA, fake_gpu, fake_like
from static_steps import BUDGET, model_pair, static_step
from support import colour_rows, write_rows
from tiny import TREE_MODELS, related_examples
from trainings import short_run, trained
from trunktune.config import TrainingConfig
from trunktune.errors import UserError
from trunktune.objectives.dpo import PreferenceLoss
from trunktune.objectives.rlhf import AnswerGroup, PolicyGradient
from trunktune.objectives.sft import CrossEntropy
from trunktune.training.static import padded_tree
from trunktune.training.static.compiled_model import CompiledModel
from trunktune.training.static.self_check import OrdinaryPass
from trunktune.training.static.sizes import Size
from trunktune.training.trainer import TreeTrainer, training_arguments
from trunktune.tree import flex, logprobs

DEVICE = torch.device("meta")
RECORDS = [related_examples(seed, count=2)[:4] for seed in range(2)]


class NoBlockingCopies(TorchDispatchMode):
    """A GPU finishes its queue before it takes a host's tensor, unless the copy is non-blocking."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        result = operation(*args, **kwargs)
        leaves = tree_leaves((args, kwargs, result))
        devices = {leaf.device for leaf in leaves if isinstance(leaf, torch.Tensor) and leaf.ndim}
        is_copy_into = operation is torch.ops.aten.copy_.default
        is_non_blocking = kwargs.get("non_blocking") or (is_copy_into and args[2:] == (True,))
        assert len(devices) < 2 or is_non_blocking, f"{operation} waits for the device"
        return result


class NoTensorsFromLists(TorchFunctionMode):
    """These functions make such a copy too, but dispatch none on the meta device."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if function in (torch.tensor, torch.as_tensor, torch.Tensor.new_tensor):
            assert result.is_cpu, f"{function.__name__} waits for the device"
        return result


def kernel(*states, **_):
    return functional.scaled_dot_product_attention(*states, enable_gqa=True)


def loss_for(objective):
    training = TrainingConfig(objective=objective, rlhf={"group_size": 4})
    if objective == "sft":
        return CrossEntropy(training, None)
    if objective == "dpo":
        loss = PreferenceLoss(training, None)
        loss.reference = defaultdict(float)
        return loss
    loss = PolicyGradient(training, None)  # Sampling has to wait, so the answers are given.
    scores = [0, 1, 2, 3], [False] * 4, [0.0] * 4
    loss.terms = lambda records: [AnswerGroup(record, *scores) for record in records]
    return loss


@pytest.mark.parametrize("is_static", [True, False], ids=["static", "ordinary"])
@pytest.mark.parametrize("objective", ["sft", "dpo", "rlhf"])
def test_a_step_never_waits(objective, is_static, tmp_path, monkeypatch):
    model, _ = model_pair(num_hidden_layers=1)
    args = training_arguments(torch.device("cpu"), torch.float32, output_dir=tmp_path, max_steps=2)
    trainer = TreeTrainer(model, args, loss_for(objective), RECORDS, [], 2, BUDGET)
    model.to(DEVICE)
    monkeypatch.setattr(type(args), "device", DEVICE)
    monkeypatch.setattr(logprobs, "layout_for", flex.FlexLayout)
    monkeypatch.setattr(flex, "_compiled_kernel", lambda: kernel)
    monkeypatch.setattr(padded_tree, "flex_attention", kernel)
    if is_static:
        trainer.static_step = static_step(model, compiler=lambda function: function)
        monkeypatch.setattr(OrdinaryPass, "difference_from", lambda *_: 0)  # This waits, once.

    with NoBlockingCopies(), NoTensorsFromLists():
        loss = trainer.training_step(model, {"records": [0, 1]})
    assert loss.device == DEVICE
    assert all(weight.grad is not None for weight in model.parameters() if weight.requires_grad)
    assert not is_static or trainer.static_step.passes


@pytest.mark.parametrize("family", TREE_MODELS)
@torch.no_grad()
def test_a_forward_pass_on_fake_cuda_tensors_never_needs_their_values(family, monkeypatch):
    model, _ = model_pair(family)
    monkeypatch.setattr(padded_tree, "flex_attention", lambda query, *_, **__: query)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    windows = {None, getattr(model.config, "sliding_window", None)}
    with fake_gpu():
        for module in model.modules():
            for tensors in (module._parameters, module._buffers):
                for name, tensor in tensors.items():
                    tensors[name] = None if tensor is None else fake_like(tensor)
        tree = padded_tree.PaddedTree(Size(256, 128), windows, CUDA)
        found = CompiledModel(model, lambda function: function)(tree)
    assert found.shape == (128,) and found.device == CUDA


def test_a_loss_of_nan_stops_the_run_at_its_step(base_model, tmp_path, monkeypatch):
    def sums(_loss, logprobs, _terms):
        return [logprobs.of_tokens.sum() * next(factors)]

    factors = iter([1, float("nan")])
    monkeypatch.setattr(CrossEntropy, "sums", sums)
    source = write_rows(tmp_path / "data.csv", colour_rows(6))
    with pytest.raises(UserError, match="The loss became nan at step 2"):
        trained(short_run(base_model, source, arguments={}))
