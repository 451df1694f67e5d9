"""`transformers.Trainer`, fed with token trees."""

import time
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader
from transformers import PrinterCallback, Trainer, TrainingArguments

from trunktune.errors import UserError
from trunktune.training.objective import Objective
from trunktune.training.schedule import Schedule
from trunktune.tree.budget import Budget, share_out
from trunktune.tree.logprobs import token_logprobs
from trunktune.tree.merge import Example, TokenTree

Records = Sequence[Sequence[Example]]


def training_arguments(device: torch.device, dtype: torch.dtype, **given: Any) -> TrainingArguments:
    """Trainer's settings: those that follow from the hardware, our defaults, and `given`."""
    defaults = {
        "use_cpu": device.type == "cpu",
        "bf16": dtype == torch.bfloat16,
        "fp16": dtype == torch.float16,
        "optim": "adamw_torch_fused",
        "logging_steps": 1,
        "logging_nan_inf_filter": False,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
        "ddp_find_unused_parameters": False,
        "ddp_broadcast_buffers": False,  # A broadcast per pass would hang on uneven counts.
    }
    arguments = TrainingArguments(**defaults | given)
    arguments._n_gpu = min(arguments.n_gpu, 1)  # Else Trainer would cut one tree across GPUs.
    return arguments


class TreeTrainer(Trainer):
    """Takes `args.max_steps` steps of `batch_size` records, counted over all processes."""

    def __init__(
        self,
        model: nn.Module,
        args: TrainingArguments,
        objective: Objective,
        records: Records,
        validation: Records,
        batch_size: int,
        budget: Budget,
        **options: Any,
    ) -> None:
        super().__init__(model, args, eval_dataset=validation, **options)
        self.remove_callback(PrinterCallback)
        self.objective, self.records, self.budget = objective, records, budget
        self.schedule = Schedule(len(records), batch_size, args.seed)
        self.step_started = 0.0
        self.step_measures: dict[str, float] = {}

    def get_train_dataloader(self) -> DataLoader:
        # Every process sees every step whole, and takes its own share in `_run`.
        steps: Any = range(self.args.max_steps)
        return DataLoader(
            steps,
            collate_fn=lambda numbers: {"records": self.schedule.batch(numbers[0])},
            generator=torch.Generator(),  # Leaves the global state, which a resumed run restores.
        )

    def training_step(self, model: nn.Module, inputs: dict[str, Any], *_: Any) -> Tensor:
        self.step_started = time.perf_counter()
        means = self._run(model.train(), [self.records[index] for index in inputs["records"]])
        if not means[0].isfinite():
            raise UserError(
                f"The loss became {means[0]} at step {self.state.global_step + 1}. Lower "
                "training.learning_rate or, with float16, set base_model.precision to bfloat16."
            )
        self.step_measures = dict(zip(self.objective.measures, means.tolist(), strict=True))
        self.step_measures["records"] = len(inputs["records"])
        return means[0]

    def evaluate(self, *_: Any, **__: Any) -> dict[str, float]:
        with torch.no_grad():
            means = self._run(self.model.eval(), self.eval_dataset).tolist()
        metrics = {f"eval_{n}": m for n, m in zip(self.objective.measures, means, strict=True)}
        self.log(dict(metrics))
        self.control = self.callback_handler.on_evaluate(
            self.args, self.state, self.control, metrics
        )
        return metrics

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            logs |= self.step_measures | {"seconds": time.perf_counter() - self.step_started}
        super().log(logs, start_time)

    def _run(self, model: nn.Module, records: Records) -> Tensor:
        """The objective's means over all processes. In training, gradients are left behind."""
        workers = self.args.world_size
        own = [records[index] for index in share_out(records, workers)[self.args.process_index]]
        terms = self.objective.terms(self.model, own)
        weight = self.objective.weight(records)
        totals = torch.zeros(len(self.objective.measures), device=self.args.device)
        passes = self.budget.split([term.examples for term in terms])
        for number, indices in enumerate(passes, start=1):
            chosen = [terms[index] for index in indices]
            tree = TokenTree.merge([example for term in chosen for example in term.examples])
            waits = model.training and number < len(passes)
            with self.accelerator.no_sync(model) if waits else nullcontext():
                sums = self.objective.sums(token_logprobs(model, tree), tree, chosen)
                if model.training:  # DDP averages gradients, and we want their sum.
                    self.accelerator.backward(sums[0] * (workers / weight))
            totals += sums.detach()
        if model.training and not passes:  # An idle process must still join the exchange.
            idle = TokenTree.merge([Example.of([0], [0])])
            self.accelerator.backward(0 * token_logprobs(model, idle).sum())
        return self.accelerator.reduce(totals, "sum") / weight
