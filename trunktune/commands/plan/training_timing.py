"""Time a few real training steps, and scale them to the whole run."""

import math

import numpy as np

from trunktune.flow.derived import training_rewards
from trunktune.flow.prepare import Prepared
from trunktune.flow.train import training_job
from trunktune.models.hardware import choose_device
from trunktune.models.placement import dtype_for
from trunktune.objectives.objective import Records
from trunktune.objectives.policy import Policy
from trunktune.training.hyperparameters import trainer_settings
from trunktune.training.static.sizes import COMPILE_SECONDS
from trunktune.training.trainable import fit_to_memory, load_trainable_model
from trunktune.training.trainer import TreeTrainer, training_arguments
from trunktune.tree.merge import count_nodes

SECONDS_TO_TIME = 10
BATCHES_TO_COUNT = 200
FORWARD_SHARE = 0.45
"""A pass without gradients takes this share of a training step's time."""


def time_training(data: Prepared) -> tuple[int, float]:
    """Return the number of steps, and their seconds in one process, validation included."""
    config = data.config
    rewards = training_rewards(config)
    job = training_job(
        data.tokens,
        data.tokenizer,
        config.base_model,
        config.training,
        config.seed,
        rewards,
        data.start,
    )
    training = job.training
    records = job.objective.records(data.tokens, "train")
    held_out = job.objective.records(data.tokens, "validation")
    validation_count = min(len(held_out), training.validation_records)
    validation = [held_out[index] for index in range(validation_count)]
    settings = trainer_settings(training, len(records), bool(validation))
    settings |= {"output_dir": job.output, "seed": job.seed, "report_to": "none"}
    lengths = np.diff(records.example_starts)
    dtype = dtype_for(job.base_model)
    model = load_trainable_model(job, dtype, int(lengths.max()))
    budget = fit_to_memory(job, model, int(lengths.max()))
    loss = job.objective.loss(training, Policy(model, budget, data.format, job.rewards))
    args = training_arguments(choose_device(job.base_model.device), dtype, **settings)
    trainer = TreeTrainer(model, args, loss, records, validation, training.batch_size, budget)

    steps = args.max_steps
    batches = [
        [records[index] for index in trainer.schedule.batch(step)]
        for step in range(min(steps, BATCHES_TO_COUNT))
    ]
    longest = records[int(np.searchsorted(records.record_starts, lengths.argmax(), "right")) - 1]
    heaviest_batch = [longest, *max(batches, key=_tree_tokens)[1:]]  # It sets the peak of memory.
    trainer.time_step([min(batches[0], key=lambda record: _tree_tokens([record]))])  # Warm up.
    timed_tokens = 0
    preparing_seconds = stepping_seconds = 0.0
    for batch in [heaviest_batch, *batches]:
        first_pass = _first_pass(batch, budget.tokens)
        preparing, stepping = trainer.time_step(first_pass)
        timed_tokens += _tree_tokens(first_pass)
        preparing_seconds += preparing
        stepping_seconds += stepping
        if preparing_seconds + stepping_seconds > SECONDS_TO_TIME:
            break

    step_tokens = np.mean([_tree_tokens(batch) for batch in batches])
    validation_tokens = _tree_tokens(validation)
    validations = math.ceil(steps / settings["eval_steps"])
    stepped_tokens = steps * step_tokens + FORWARD_SHARE * (validations * validation_tokens)
    prepared_tokens = min(steps, trainer.schedule.steps_per_epoch) * step_tokens + validation_tokens
    weighted = stepped_tokens * stepping_seconds + prepared_tokens * preparing_seconds
    # The steps were timed uncompiled. Left to itself, a run compiles only to take less than that.
    must_compile = training.static_step and model.device.type == "cuda"
    return steps, float(weighted) / timed_tokens + (COMPILE_SECONDS if must_compile else 0)


def _tree_tokens(records: Records) -> int:
    examples = [example for record in records for example in record]
    return count_nodes(examples) if examples else 0


def _first_pass(batch: Records, max_tokens: int) -> Records:
    """Return as many of the batch's first records as fit in one pass, and at least one."""
    fitting = sum(_tree_tokens(batch[:end]) <= max_tokens for end in range(1, len(batch) + 1))
    return batch[: max(fitting, 1)]
