"""An interrupted training resumes from its checkpoint."""

import pytest

from support import colour_parameters, colour_rows, write_rows
from trainings import (
    InterruptingWatcher,
    assert_same_run,
    dpo_config,
    pairs,
    reward_function,
    rlhf_config,
    trained,
)
from trunktune import Config


@pytest.mark.parametrize("kind", ["sft", "sft-full", "sft-best", "sft-muon", "dpo", "rlhf"])
def test_a_resumed_run_equals_an_uninterrupted_one(base_model, tmp_path, kind):
    """Five pairs make two steps an epoch, so those runs resume in the middle of the second."""
    training = {"max_steps": 6, "checkpoint_steps": 3, "batch_size": 3, "learning_rate": 1e-2}
    training |= {"arguments": {}, "lora": None if kind == "sft-full" else {"dropout": 0.1}}
    source = tmp_path / "data.csv"
    if kind == "dpo":
        config = dpo_config(base_model, write_rows(source, pairs(5)), **training)
    elif kind == "rlhf":
        rewards = [reward_function(tmp_path, "len(prediction)")]
        config = rlhf_config(base_model, write_rows(source, pairs(5)), rewards, **training)
    else:
        training |= {"keep_best": kind == "sft-best", "validation_steps": 2}
        if kind == "sft-muon":  # DoRA's magnitudes take AdamW's step, so both states are saved.
            training |= {"optimizer": "muon", "lora": {"use_dora": True}}
        write_rows(source, colour_rows(60))
        config = Config(**colour_parameters(base_model, source, training=training))

    uninterrupted, _ = trained(config)
    watcher = InterruptingWatcher(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        trained(config, watcher)
    resumed, _ = trained(config, watcher)
    assert_same_run(resumed, uninterrupted)
    assert resumed.manifest.history.resumed_from_step == 3
    assert resumed.manifest.history.kept_step == uninterrupted.manifest.history.kept_step
