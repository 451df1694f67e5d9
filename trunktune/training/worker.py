"""Train in this process, alone or as one of several under torch's launcher."""

import json
import logging
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import TrainerCallback, set_seed

from trunktune.errors import UserError
from trunktune.models.adapters import add_lora
from trunktune.models.hardware import Memory, choose_device, choose_dtype, memory_advice
from trunktune.models.loading import load_base
from trunktune.progress import Advance, progress
from trunktune.prompts.tokenizer import ChatTokenizer
from trunktune.prompts.tokens import Tokens
from trunktune.quiet import quiet_libraries
from trunktune.training.job import Job
from trunktune.training.settings import lora_settings, trainer_settings
from trunktune.training.sft import Supervised
from trunktune.training.trainer import TreeTrainer, training_arguments
from trunktune.tree.budget import Budget
from trunktune.tree.generation import context_length
from trunktune.tree.probe import enable_trees

logger = logging.getLogger(__name__)


@memory_advice()
def train(job: Job) -> None:
    """Leaves `weights/` and `history.json` in the job's output folder, once on each machine."""
    tokens = Tokens(job.tokens)
    records, held_out = tokens.split("train"), tokens.split("validation")
    chosen = np.random.default_rng(job.seed).permutation(len(held_out))
    validation = [held_out[index] for index in chosen[: job.training.validation_records].tolist()]

    device = choose_device(job.base_model.device)
    dtype = choose_dtype(job.base_model.precision, device)
    settings = trainer_settings(job.training, len(records), bool(validation))
    try:
        args = training_arguments(device, dtype, output_dir=job.output, seed=job.seed, **settings)
    except (ValueError, TypeError) as error:
        raise UserError(f"training.arguments: {error}") from None
    longest = int(np.diff(records.example_starts).max())
    model = _trainable_model(job, dtype, longest)
    budget = _budget(job, model, longest)

    is_first, workers = args.local_process_index == 0, args.world_size
    precision = str(dtype).removeprefix("torch.")
    if is_first:
        logger.info(
            f"Training {args.max_steps} steps of {job.training.batch_size} records on "
            f"{device.type} in {precision}" + f", in {workers} processes" * (workers > 1) + "."
        )
    trainer = TreeTrainer(
        model, args, Supervised(), records, validation, job.training.batch_size, budget
    )
    with progress("Training", args.max_steps, shown=is_first) as advance:
        trainer.add_callback(_Reporter(advance))
        trainer.train()
    if is_first:
        options = {"save_embedding_layers": False} if job.training.lora else {}
        trainer.model.save_pretrained(job.output / "weights", **options)
        (job.output / "weights" / "README.md").unlink(missing_ok=True)  # peft's empty form.
        history = _history(trainer.state.log_history, trainer.objective.measures[1:])
        history |= {"processes": args.world_size, "precision": precision}
        (job.output / "history.json").write_text(json.dumps(history), encoding="utf-8")


def read_history(job: Job) -> dict[str, Any]:
    return json.loads((job.output / "history.json").read_bytes())


def _trainable_model(job: Job, dtype: torch.dtype, longest: int) -> Any:
    lora = lora_settings(job.training)
    # Weights that are trained stay in float32, or small updates would be rounded away.
    model = load_base(job.base_model, dtype=dtype if lora else torch.float32)
    if longest > (context := context_length(model)):
        raise UserError(
            f"An example has {longest} tokens, and the model reads at most {context}. "
            f"Set prompt.max_length to {context}."
        )
    enable_trees(model)
    set_seed(job.seed)
    if lora is None:
        return model
    new_token_ids = ChatTokenizer(job.tokenizer).facts["new_token_ids"]
    return add_lora(model, new_token_ids, **lora)


def _budget(job: Job, model: Any, longest: int) -> Budget:
    checkpointing = job.training.activation_checkpointing
    if checkpointing is None:
        checkpointing = Memory(model).is_short_of(longest)
    if checkpointing:
        model.activation_checkpointing_enable({"use_reentrant": False})
    budget = Memory(model).budget(checkpointing)
    if tokens := job.training.token_budget:
        return replace(budget, tokens=tokens, targets=min(tokens, budget.targets))
    return budget


class _Reporter(TrainerCallback):
    def __init__(self, advance: Advance) -> None:
        self.advance = advance
        self.latest: dict[str, float] = {}

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step == state.max_steps and args.eval_strategy != "no":
            control.should_evaluate = True

    def on_log(self, *_: Any, logs: dict[str, float], **__: Any) -> None:
        names = {"loss": "loss", "eval_loss": "validation"}
        self.latest |= {shown: logs[name] for name, shown in names.items() if name in logs}
        status = ", ".join(f"{name} {value:.3f}" for name, value in self.latest.items())
        self.advance(int("loss" in logs), status)


def _history(log: list[dict[str, Any]], measures: Sequence[str]) -> dict[str, Any]:
    steps = [entry for entry in log if "loss" in entry]
    return {
        "losses": [entry["loss"] for entry in steps],
        "step_seconds": [entry["seconds"] for entry in steps],
        "examples": sum(entry["records"] for entry in steps),
        "measures": {name: [entry[name] for entry in steps] for name in measures},
        "resumed_from_step": 0,
        "validation": [
            [entry["step"], entry["eval_loss"]] for entry in log if "eval_loss" in entry
        ],
    }


def main() -> None:
    from trunktune.training.launch import reporting_failure

    job = Job.model_validate_json(Path(sys.argv[1]).read_bytes())
    logging.basicConfig(format="%(message)s")
    quiet_libraries()
    with reporting_failure(job):
        train(job)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
