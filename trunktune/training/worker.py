"""Train in this process, alone or as one of several workers under torch's launcher."""

import json
import logging
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from trunktune.errors import UserError
from trunktune.models.hardware import choose_device
from trunktune.models.memory_budget import explain_out_of_memory
from trunktune.models.placement import dtype_for
from trunktune.models.stored import History
from trunktune.objectives.objective import Records
from trunktune.objectives.policy import Policy
from trunktune.prompts.tokenizer import ChatTokenizer
from trunktune.prompts.tokens import Tokens
from trunktune.runtime.process import claim_process, quiet_libraries
from trunktune.runtime.progress import progress
from trunktune.training.callbacks import (
    CheckpointCallback,
    ProgressCallback,
    ValidationCallback,
    best_step,
    validation_curve,
)
from trunktune.training.checkpoints import checkpoint_step
from trunktune.training.hyperparameters import learning_rate, trainer_settings
from trunktune.training.launch import as_worker
from trunktune.training.sharding import ShardedTrainer, shard_file
from trunktune.training.static.support import choose_static_step
from trunktune.training.trainable import fit_to_memory, load_trainable_model
from trunktune.training.trainer import TreeTrainer, training_arguments
from trunktune.training.training_job import HISTORY_FILE, TrainingJob

logger = logging.getLogger("trunktune.training.worker")  # In a worker, `__name__` is `__main__`.


@explain_out_of_memory()
def train(job: TrainingJob, notify: Callable[[], None] = lambda: None) -> None:
    """Train, and write `weights/` and the history to the job's output folder on each machine.

    `notify` is called whenever that folder has new metrics or a new checkpoint.
    """
    training = job.training
    tokens = Tokens(job.tokens)
    records = job.objective.records(tokens, "train")
    validation = _sample_validation_records(job, tokens)
    device = choose_device(job.base_model.device)
    dtype = dtype_for(job.base_model)
    settings = trainer_settings(training, len(records), bool(validation))
    try:
        args = training_arguments(device, dtype, output_dir=job.output, seed=job.seed, **settings)
    except (ValueError, TypeError) as error:
        raise UserError(f"training.arguments: {error}") from None

    longest = int(np.diff(records.example_starts).max())
    model = load_trainable_model(job, dtype, longest)
    budget = fit_to_memory(job, model, longest)
    args.learning_rate = learning_rate(training, model.config.get_text_config().hidden_size)

    is_main = args.local_process_index == 0
    precision = str(dtype).removeprefix("torch.")
    checkpoint = _common_checkpoint(job, args)
    steps_done = checkpoint_step(checkpoint.name) if checkpoint else 0
    if is_main:
        processes = f", in {args.world_size} processes" if args.world_size > 1 else ""
        resuming = f" Resuming after step {steps_done}." if steps_done else ""
        logger.info(
            f"Training {args.max_steps} steps of {training.batch_size} records on {device.type} in "
            f"{precision}{processes}, at a learning rate of {args.learning_rate:.2g}.{resuming}"
        )

    prompt_format = tokens.manifest.format_with(ChatTokenizer(job.tokenizer))
    loss = job.objective.loss(training, Policy(model, budget, prompt_format, job.rewards, is_main))
    trainer_class = ShardedTrainer if training.sharding else TreeTrainer
    trainer = trainer_class(model, args, loss, records, validation, training.batch_size, budget)
    trainer.static_step = choose_static_step(model, args, dtype, budget, training.static_step)
    trainer.prepare_loss(steps_done)
    if validation:
        shard = args.process_index if training.sharding else None
        trainer.add_callback(
            ValidationCallback(loss, training.keep_best, training.patience, checkpoint, shard)
        )
    # This callback seals each checkpoint, so it must follow those that add files to it.
    trainer.add_callback(CheckpointCallback(training.checkpoint_steps, notify))
    with progress("Training", args.max_steps - steps_done, shown=is_main) as advance:
        trainer.add_callback(ProgressCallback(advance, loss.watched, notify))
        trainer.train(str(checkpoint) if checkpoint else None)

    trained_weights_are_sharded = training.sharding and not training.lora
    if is_main or trained_weights_are_sharded:
        trainer.save_weights(job.output / "weights")
    if is_main:
        history = _history(trainer, job, precision, steps_done)
        (job.output / HISTORY_FILE).write_text(json.dumps(history.model_dump()), encoding="utf-8")


def _sample_validation_records(job: TrainingJob, tokens: Tokens) -> Records:
    records = job.objective.records(tokens, "validation")
    order = np.random.default_rng(job.seed).permutation(len(records))
    return [records[index] for index in order[: job.training.validation_records].tolist()]


def _common_checkpoint(job: TrainingJob, args: Any) -> Path | None:
    """Return the job's checkpoint if every process has the same one, and otherwise None.

    Nodes that share no artifact store may hold different checkpoints, and must not drift apart.
    """
    checkpoint = job.checkpoint
    if args.world_size == 1:
        return checkpoint
    if checkpoint and job.training.sharding and not shard_file(checkpoint).exists():
        logger.warning("The checkpoint has a different number of shards, so training starts over.")
        checkpoint = None
    step = checkpoint_step(checkpoint.name) if checkpoint else 0
    # One reduction gives both the highest step and the negated lowest step.
    extremes = torch.tensor([step, -step], device=args.device)
    torch.distributed.all_reduce(extremes, torch.distributed.ReduceOp.MAX)
    if extremes.sum() == 0:
        return checkpoint
    logger.warning("The nodes do not all have the same checkpoint, so training starts over.")
    return None


def _history(trainer: TreeTrainer, job: TrainingJob, precision: str, resumed_from: int) -> History:
    """Collect the curves and counts that the stored model keeps from Trainer's log."""
    log = trainer.state.log_history
    loss = trainer.loss
    steps = [entry for entry in log if "loss" in entry]
    curves = {name: [entry[name] for entry in steps] for name in loss.measures}
    return History.model_validate(
        {
            "losses": curves["loss"],
            "step_seconds": [entry["seconds"] for entry in steps],
            "examples": sum(entry["records"] for entry in steps),
            "measures": {name: curves[name] for name in loss.measures[1:]},
            "watched": loss.watched,
            "validation": validation_curve(log, loss),
            "kept_step": best_step(log, loss) if job.training.keep_best else len(steps),
            "processes": trainer.args.world_size,
            "precision": precision,
            "resumed_from_step": resumed_from,
            "learning_rate": trainer.args.learning_rate,
        }
    )


def main() -> None:
    """Run as a worker. The arguments are the job's file and the launching process's id."""
    job = TrainingJob.model_validate_json(Path(sys.argv[1]).read_bytes())
    parent_pid = int(sys.argv[2])
    # The launching process shows stderr only after a failure, so one worker logs to stdout.
    is_main = os.environ.get("LOCAL_RANK", "0") == "0"
    logging.basicConfig(format="%(message)s", stream=sys.stdout if is_main else sys.stderr)
    quiet_libraries()
    claim_process()
    with as_worker(job, parent_pid):
        train(job)
    torch.distributed.destroy_process_group()
    # gloo's threads can abort the interpreter's shutdown, which would fail a finished training.
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
