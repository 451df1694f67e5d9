"""Muon takes the steps of torch's own Muon and AdamW."""

import copy

import pytest
import torch

from support import colour_parameters, colour_rows, write_rows
from tiny import related_examples, relative_error, row_loss, tiny_model
from trainings import short_run, trained
from trunktune import UserError, load_config
from trunktune.models.adapters import add_lora, trainable_weights
from trunktune.training.muon import muon_for, orthogonalise
from trunktune.training.trainer import training_arguments

RATE = 1e-2
WEIGHT_DECAY = 0.5


def test_steps_equal_those_of_torchs_optimisers(tmp_path):
    model = add_lora(tiny_model(), r=4, use_dora=True, init_lora_weights=False)
    start = copy.deepcopy(trainable_weights(model))
    expected = copy.deepcopy(start)
    settings = {"output_dir": tmp_path, "learning_rate": RATE, "weight_decay": WEIGHT_DECAY}
    muon = muon_for(model, training_arguments(torch.device("cpu"), torch.float32, **settings))
    factors = [weight for weight in expected.values() if weight.ndim == 2]
    magnitudes = [weight for weight in expected.values() if weight.ndim == 1]
    oracles = [
        torch.optim.Muon(factors, RATE, WEIGHT_DECAY, 0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(magnitudes, RATE, weight_decay=0),
    ]
    for seed in range(3):
        model.zero_grad()
        row_loss(model, related_examples(seed)).backward()
        for name, weight in trainable_weights(model).items():
            expected[name].grad = weight.grad.clone()
        for optimiser in [muon, *oracles]:
            optimiser.step()

    for name, weight in trainable_weights(model).items():
        tolerance = 0.05 if weight.ndim == 2 else 1e-4  # torch orthogonalises in bfloat16.
        assert relative_error(weight - start[name], expected[name] - start[name]) < tolerance, name


@pytest.mark.parametrize("shape", [(3, 4, 20), (3, 20, 4)])
def test_each_matrix_of_a_stack_is_orthogonalised_alone(shape):
    """A new adapter's first factor has a gradient of zero, and must not become NaN."""
    matrices = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    matrices *= torch.tensor([0, 1e-4, 1e3])[:, None, None]
    singular_values = torch.linalg.svdvals(orthogonalise(matrices))
    assert not singular_values[0].any()
    assert ((singular_values[1:] - 1).abs() < 0.35).all()


def test_the_config_key_changes_the_training(base_model, tmp_path):
    source = write_rows(tmp_path / "data.csv", colour_rows(3))
    losses = {}
    for optimizer in ("adamw", "muon"):
        config = short_run(base_model, source, optimizer=optimizer, arguments={})
        losses[optimizer] = trained(config)[0].manifest.history.losses
    assert losses["muon"][0] == pytest.approx(losses["adamw"][0])
    assert losses["muon"][1] != pytest.approx(losses["adamw"][1])
    assert losses["muon"][-1] < losses["muon"][0]


@pytest.mark.parametrize(
    ("training", "message"),
    [
        ({"lora": None}, "Keep training.lora"),
        ({"sharding": "fsdp", "processes": 2}, "Remove training.sharding"),
        ({"arguments": {"optim": "sgd"}}, "names another optimiser"),
    ],
)
def test_settings_that_muon_cannot_follow_are_refused(base_model, tmp_path, training, message):
    source = write_rows(tmp_path / "data.csv", colour_rows(3))
    parameters = colour_parameters(base_model, source, training=training | {"optimizer": "muon"})
    with pytest.raises(UserError, match=f"training.optimizer: .*{message}"):
        load_config(parameters)
