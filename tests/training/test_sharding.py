"""Two processes that each hold half the model train it as one process would."""

import json

import psutil
import pytest
import torch
from transformers import AutoModelForCausalLM

from bases import save_base
from forked_workers import fork_workers
from support import colour_parameters, colour_rows, write_rows
from trainings import InterruptingWatcher, assert_same_run, dpo_config, pairs, short_run, trained
from trunktune import Config, load_config
from trunktune.errors import UserError

SHARDED = {"processes": 2, "sharding": "fsdp"}


@pytest.fixture
def uneven(tmp_path):
    """Under a small budget the processes need different numbers of passes, or one needs none."""
    rows = colour_rows(7)
    rows[0]["answer"] = rows[4]["answer"] = "x y " * 50
    return write_rows(tmp_path / "data.csv", rows)


@pytest.mark.slow
def test_sharded_lora_equals_one_process(base_model, uneven, capfd):
    training = {"token_budget": 10, "activation_checkpointing": True}
    alone, _ = trained(short_run(base_model, uneven, **training))
    sharded, _ = trained(short_run(base_model, uneven, **training, **SHARDED))
    assert_same_run(sharded, alone)
    assert capfd.readouterr().out.count("in 2 processes") == 1


@pytest.mark.slow
def test_dpo_on_every_weight_of_a_tied_model_with_chunked_logits(tmp_path, monkeypatch):
    fork_workers(monkeypatch)
    base = save_base(tmp_path / "base", tie_word_embeddings=True, vocab_size=152_000)
    rows = pairs(4)
    rows[0]["chosen"] = "x y " * 200
    source = write_rows(tmp_path / "data.csv", rows)
    training = {"lora": None, "batch_size": 3, "token_budget": 10}
    training |= {"max_steps": 2, "learning_rate": 1e-3}
    alone, _ = trained(dpo_config(base, source, **training))
    sharded, _ = trained(dpo_config(base, source, **training, **SHARDED))
    assert sharded.manifest.history.losses == pytest.approx(alone.manifest.history.losses, rel=1e-4)
    found = AutoModelForCausalLM.from_pretrained(sharded.weights)
    expected = AutoModelForCausalLM.from_pretrained(alone.weights)
    assert found.lm_head.weight is found.model.embed_tokens.weight
    torch.testing.assert_close(found.state_dict(), expected.state_dict(), rtol=0, atol=1e-5)


class KillingWatcher(InterruptingWatcher):
    """Interrupts the run by killing its workers."""

    def interrupt(self, checkpoint):
        for child in psutil.Process().children(recursive=True):
            if str(checkpoint.parent / "job.json") in child.cmdline():
                child.kill()


@pytest.mark.slow
def test_full_training_holds_halves_resumes_and_stores_an_ordinary_model(
    base_model, tmp_path, monkeypatch
):
    source = write_rows(tmp_path / "data.csv", colour_rows(60))
    training = {"max_steps": 30, "checkpoint_steps": 3, "batch_size": 3, "learning_rate": 1e-4}
    training |= {"lora": None, "keep_best": True, "validation_steps": 2, "token_budget": 10}
    data = {"validation_fraction": 0.1}
    alone = Config(**colour_parameters(base_model, source, data=data, training=training))
    sharded = Config(
        **colour_parameters(base_model, source, data=data, training=training | SHARDED)
    )
    watcher = KillingWatcher(tmp_path)
    with pytest.raises(RuntimeError, match="process died"):
        trained(sharded, watcher)
    fork_workers(monkeypatch)
    resumed, _ = trained(sharded, watcher)
    assert resumed.manifest.history.resumed_from_step >= 3
    assert_same_run(resumed, trained(alone)[0])

    weight_count = AutoModelForCausalLM.from_pretrained(resumed.weights).num_parameters()
    assert "distributed_config" not in json.loads((resumed.weights / "config.json").read_text())
    for rank in range(2):
        weights, optimiser, _ = torch.load(watcher.checkpoint / f"shard-{rank}-of-2.pt")
        moments = (state["exp_avg"] for state in optimiser["state"].values())
        for tensors in (weights.values(), moments):
            share = sum(tensor.numel() for tensor in tensors) / weight_count
            assert share == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"training": {"sharding": "fsdp"}}, "training.processes"),
        ({"training": SHARDED, "base_model": {"quantization": "4bit"}}, "quantised"),
        ({"training": SHARDED | {"lora": {"use_dora": True}}}, "use_dora"),
        ({"training": SHARDED | {"arguments": {"optim": "adafactor"}}}, "arguments.optim"),
        ({"training": SHARDED | {"objective": "rlhf"}, "rewards": [{"metric": "chrf"}]}, "rlhf"),
    ],
)
def test_what_cannot_be_sharded_is_refused_by_name(base_model, uneven, changes, cause):
    with pytest.raises(UserError, match=f"training.sharding: .*{cause}"):
        load_config(colour_parameters(base_model, uneven, **changes))


def test_several_nodes_and_new_tokens_are_refused(base_model, uneven, tmp_path, monkeypatch):
    with pytest.raises(UserError, match="new tokens"):
        trained(short_run(save_base(tmp_path / "base", knows_template=False), uneven, **SHARDED))
    monkeypatch.setenv("PET_NNODES", "2")
    with pytest.raises(UserError, match=r"training\.sharding.*PET_NNODES"):
        trained(short_run(base_model, uneven, **SHARDED))
