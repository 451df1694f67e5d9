"""Compare training recipes by their validation loss after a short run of equal time.

    python -m benchmarks.recipes viggo adamw:2e-3 lora_plus:1e-3 muon:2e-3

Each argument after the task is a recipe with its learning rate. No test split is read.
"""

import argparse
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from benchmarks.workloads import DATA, MODEL_ID, ROOT
from trunktune.flow.config_file import read_config
from trunktune.flow.prepare import prepare
from trunktune.flow.train import training_job
from trunktune.objectives.objective import Logprobs, Records, Term
from trunktune.objectives.policy import Policy
from trunktune.objectives.sft import CrossEntropy
from trunktune.runtime.process import claim_process, quiet_libraries
from trunktune.training.hyperparameters import trainer_settings
from trunktune.training.trainable import fit_to_memory, load_trainable_model
from trunktune.training.trainer import TreeTrainer, training_arguments
from trunktune.tree.merge import Example

BATCH_SIZE = 8
PROMPT_WEIGHT = 0.1


@dataclass(frozen=True)
class Task:
    steps: int
    validation_records: int


@dataclass(frozen=True)
class Recipe:
    """`step_cost` is the time of a step beside plain LoRA's. A dearer recipe gets fewer steps."""

    changes: list[str] = field(default_factory=list)
    step_cost: float = 1.0
    trains_prompt: bool = False


TASKS = {"viggo": Task(30, 64), "banking77": Task(60, 192), "grammar": Task(30, 128)}
# With Adam, eight times the alpha is the same as eight times the rate for the second factor.
HIGH_ALPHA = "training.lora.alpha=256"
RECIPES = {
    "adamw": Recipe(),
    "lora_plus": Recipe([HIGH_ALPHA]),
    "prompt_weight": Recipe([HIGH_ALPHA], step_cost=1.15, trains_prompt=True),
    "muon": Recipe([HIGH_ALPHA, "training.optimizer=muon"]),
    "every_weight": Recipe(["training.lora=null"], step_cost=1.4),
}


@dataclass(frozen=True)
class WeightedTerm(Term):
    token_weights: torch.Tensor


class PromptWeightedLoss(CrossEntropy):
    """Trains the prompt's tokens too, with a lower weight than the answer's."""

    def terms(self, records: Records) -> Sequence[Term]:
        return [
            WeightedTerm(
                [Example(example.ids, np.arange(len(example.ids)) > 0)],
                torch.where(torch.tensor(example.trained[1:]), 1.0, PROMPT_WEIGHT),
            )
            for record in records
            for example in record
        ]

    def sums(self, logprobs: Logprobs, terms: Sequence[Any]) -> Sequence[torch.Tensor]:
        weights = torch.cat([term.token_weights for term in terms])
        return [-(logprobs.of_tokens * weights).sum()]


def measure(
    task_name: str, recipe: Recipe, rate: float, changes: Sequence[str], length: float
) -> tuple[int, float, float]:
    """Return the number of steps, their CPU seconds, and the validation loss after them."""
    task = TASKS[task_name]
    steps = round(length * task.steps / recipe.step_cost)
    settings = [
        f"base_model.id={MODEL_ID}",
        "base_model.precision=float32",
        "base_model.device=cpu",
        f"training={{max_steps: {steps}, batch_size: {BATCH_SIZE}, learning_rate: {rate:f}}}",
        *recipe.changes,
        *changes,
    ]
    file = read_config(ROOT / "configs" / f"{task_name}.yaml", settings, str(DATA / task_name))
    data = prepare(file.parameters)
    config = data.config
    training = config.training
    job = training_job(
        data.tokens, data.tokenizer, config.base_model, training, config.seed, None, None
    )
    records = data.tokens.split("train")
    held_out = data.tokens.split("validation")
    sample = np.random.default_rng(0).permutation(len(held_out))[: task.validation_records]
    validation = [held_out[index] for index in sample.tolist()]

    model = load_trainable_model(job, torch.float32, config.prompt.max_length)
    budget = fit_to_memory(job, model, config.prompt.max_length)
    policy = Policy(model, budget, data.format, None)
    args = training_arguments(
        torch.device("cpu"),
        torch.float32,
        output_dir=job.output,
        seed=config.seed,
        learning_rate=rate,
        **trainer_settings(training, len(records), validates=False),
    )
    loss = (PromptWeightedLoss if recipe.trains_prompt else CrossEntropy)(training, policy)
    trainer = TreeTrainer(model, args, loss, records, validation, training.batch_size, budget)
    start = time.process_time()
    trainer.train()
    seconds = time.process_time() - start
    trainer.loss = CrossEntropy(training, policy)
    return args.max_steps, seconds, trainer.evaluate()["eval_loss"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("recipes", nargs="+", help=f"NAME:RATE, with a name of {list(RECIPES)}")
    parser.add_argument("--length", type=float, default=1, help="a multiple of the usual steps")
    parser.add_argument("--set", action="append", default=[], help="KEY=VALUE, as for a run")
    options = parser.parse_args()
    quiet_libraries()
    claim_process()
    for argument in options.recipes:
        name, rate = argument.split(":")
        steps, seconds, loss = measure(
            options.task, RECIPES[name], float(rate), options.set, options.length
        )
        row = f"| {options.task} | {name} | {rate} | {steps} steps | {seconds:.0f} s | {loss:.4f} |"
        print(row, flush=True)


if __name__ == "__main__":
    main()
