"""Build and run small trainings of each objective, without ZenML."""

import shutil

import pytest
import torch
from safetensors.torch import load_file

from support import COLOURS, colour_parameters, config_for
from tiny import relative_error
from trunktune import Config, prepare
from trunktune.export.card import Lineage
from trunktune.flow.derived import training_rewards
from trunktune.flow.train import finetune
from trunktune.training.checkpoints import Watcher

SGD = {"optim": "sgd", "lr_scheduler_type": "constant", "max_grad_norm": 0}
NO_HELD_OUT = {"validation_fraction": 0, "test_fraction": 0}
LINEAGE = Lineage(
    "colours", "3", "run-id", {"base": {"loss": 5}, "tfidf": {}, "tuned": {"loss": 1}}, "Better."
)


def short_run(model, source, base_model=None, **training):
    """Return a config for four steps of plain SGD on all the records of a colour table."""
    training = {"max_steps": 4, "batch_size": 3, "learning_rate": 0.05, "arguments": SGD} | training
    changes = {"data": NO_HELD_OUT, "training": training}
    return Config(**colour_parameters(model, source, base_model=base_model or {}, **changes))


def trained(config, watcher=None):
    """Prepare the data and train. Return the tuned model and the prepared data."""
    data = prepare(config)
    config = data.config
    settings = config.base_model, config.training, config.seed, training_rewards(config)
    return finetune(data.tokens, data.tokenizer, *settings, data.start, watcher), data


class InterruptingWatcher(Watcher):
    """Copies the first checkpoint and interrupts the run. The next run resumes from the copy."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.checkpoint = None

    def store_checkpoint(self, checkpoint):
        if not self.checkpoint:
            self.checkpoint = shutil.copytree(checkpoint, self.folder / checkpoint.name)
            self.interrupt(checkpoint)

    def interrupt(self, checkpoint):
        raise KeyboardInterrupt

    def fetch_checkpoint(self, folder):
        return self.checkpoint


def weights_of(model):
    """Return all the stored weights as one vector."""
    (file,) = model.weights.glob("*.safetensors")
    return torch.cat([tensor.flatten() for _, tensor in sorted(load_file(file).items())])


def assert_same_run(found, expected):
    expected_losses = expected.manifest.history.losses
    assert found.manifest.history.losses == pytest.approx(expected_losses, rel=1e-4)
    assert relative_error(weights_of(found), weights_of(expected)) < 1e-4


def pairs(count, start=0):
    """Return preference records whose chosen answers differ in length."""
    return [
        {
            "prompt": f"item {number} is",
            "chosen": COLOURS[0] + " x" * (number % 3),
            "rejected": COLOURS[1 + number % 2],
        }
        for number in range(start, start + count)
    ]


def dpo_config(model, source, data=NO_HELD_OUT, prompt=None, **training):
    training = {"objective": "dpo", "learning_rate": 0.05, "arguments": SGD} | training
    changes = {"base_model": {"precision": "float32"}, "data": data, "prompt": prompt or {}}
    return config_for(model, source, training=training, **changes)


def reward_function(folder, expression):
    """Write a reward function that returns the expression, and return its entry in `rewards`."""
    file = folder / "reward.py"
    file.write_text(f"def score(prediction, references, record):\n    return {expression}\n")
    return {"metric": f"{file}:score"}


def rlhf_config(model, source, rewards, data=NO_HELD_OUT, prompt=None, **training):
    training = {"objective": "rlhf", "rlhf": {"max_new_tokens": 4}, "max_steps": 2} | training
    changes = {"base_model": {"precision": "float32"}, "data": data, "prompt": prompt or {}}
    return config_for(model, source, training=training, rewards=rewards, **changes)
