"""Adapt `transformers.Trainer` to batches that are merged into token trees."""

import math
import time
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peft import PeftModel
from torch import Tensor, nn
from torch.utils.data import DataLoader
from transformers import PrinterCallback, Trainer, TrainingArguments

from trunktune.errors import UserError
from trunktune.models.memory_budget import is_out_of_memory
from trunktune.objectives.objective import Logprobs, Loss, Records, Term
from trunktune.runtime.private.transformers_internals import NoRandomStateMixin
from trunktune.training.hyperparameters import BatchSchedule
from trunktune.training.muon import muon_for
from trunktune.training.static.step import StaticStep, TreeLogprobs
from trunktune.tree.budget import Budget, split_among_workers
from trunktune.tree.logprobs import idle_pass, token_logprobs
from trunktune.tree.merge import TokenTree
from trunktune.tree.transfer import to_device


class _OneDeviceArguments(TrainingArguments):
    casts_to_bfloat16 = False
    """Replaces `bf16`, with which Trainer would copy all logits to float32."""

    @property
    def n_gpu(self) -> int:
        """Report at most one GPU, or Trainer would split a tree across several."""
        return min(super().n_gpu, 1)


def training_arguments(
    device: torch.device, dtype: torch.dtype, **overrides: Any
) -> TrainingArguments:
    """Return Trainer's arguments for this hardware: our defaults, updated with `overrides`."""
    defaults = {
        "use_cpu": device.type == "cpu",
        "fp16": dtype == torch.float16,
        "optim": "adamw_torch_fused",
        "logging_steps": 1,
        "logging_nan_inf_filter": False,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
        "ddp_find_unused_parameters": False,
        # A broadcast in each pass would hang when the processes make different numbers of passes.
        "ddp_broadcast_buffers": False,
    }
    arguments = _OneDeviceArguments(**defaults | overrides)
    arguments.casts_to_bfloat16 = dtype == torch.bfloat16
    return arguments


class TreeTrainer(NoRandomStateMixin, Trainer):
    """Takes `args.max_steps` steps of `batch_size` records, over all processes.

    Each step is seeded by its number, so a checkpoint needs no random state.
    """

    control: Any

    def __init__(
        self,
        model: nn.Module,
        args: TrainingArguments,
        loss: Loss,
        records: Records,
        validation: Records,
        batch_size: int,
        budget: Budget,
    ) -> None:
        super().__init__(model, args, eval_dataset=validation)
        if args.casts_to_bfloat16:
            model.forward = torch.autocast(args.device.type, torch.bfloat16)(model.forward)
        self.remove_callback(PrinterCallback)
        self.loss = loss
        self.records = records
        self.budget = budget
        self.schedule = BatchSchedule(len(records), batch_size, args.seed)
        self.step_start_time = 0.0
        self.step_means = torch.empty(0)
        self.step_records = 0
        self.static_step: StaticStep | None = None
        model.train()

    def prepare_loss(self, steps_done: int = 0) -> None:
        """Show the loss the starting model, and every record that this process will use.

        Call this before `train`, which may load a checkpoint over the starting weights.
        """
        steps = range(steps_done, self.args.max_steps)
        steps_per_epoch = self.schedule.steps_per_epoch
        batches: Iterable[Records]
        if len(steps) > (self.args.world_size + 1) * steps_per_epoch:
            # In a long run each process meets every record, so one whole epoch covers them all.
            steps = range(steps_per_epoch)
            batches = map(self._batch_at, steps)
        else:
            batches = (self._local_share(self._batch_at(step)) for step in steps)
        with self.accelerator.autocast():
            validation = self._local_share(self.eval_dataset)
            self.loss.prepare(chain(batches, [validation]), len(steps) + 1)

    def time_step(self, records: Records) -> tuple[float, float]:
        """Take one step instead of `train`, and return the seconds to prepare it and to run it."""
        self.create_optimizer()
        start = time.perf_counter()
        self.loss.prepare([records], 1)
        prepared = time.perf_counter()
        self._run_batch(self.model.train(), records).tolist()  # Reading it waits for the GPU.
        self.optimizer.step()
        self.model.zero_grad()
        return prepared - start, time.perf_counter() - prepared

    def create_optimizer(self, model: Any = None) -> Any:
        if self.optimizer is None and self.loss.training.optimizer == "muon":
            self.optimizer: Any = muon_for(self.model, self.args)
        return super().create_optimizer(model)

    def save_weights(self, folder: Path) -> None:
        """Save the trained weights. If they are sharded, every process must call this."""
        options = {"save_embedding_layers": False} if isinstance(self.model, PeftModel) else {}
        self.model.save_pretrained(folder, **options)
        (folder / "README.md").unlink(missing_ok=True)  # peft writes an empty model card.

    def save_model(self, output_dir: str, *_: Any, **__: Any) -> None:
        """Save only the weights, without Trainer's pickle of its arguments."""
        if self.args.should_save:
            self.save_weights(Path(output_dir))

    def get_train_dataloader(self) -> DataLoader:
        """Give every process each whole batch. It takes its share in `_run_batch`."""
        steps: Any = range(self.args.max_steps)
        return DataLoader(
            steps, collate_fn=lambda numbers: {"records": self.schedule.batch(numbers[0])}
        )

    def training_step(self, model: nn.Module, inputs: dict[str, Any], *_: Any) -> Tensor:
        self.step_start_time = time.perf_counter()
        self._seed_step(self.state.global_step + 1)
        if not self.model.training:  # Visiting every module can take as long as a GPU's step.
            model.train()
        batch = [self.records[index] for index in inputs["records"]]
        self.step_means = self._run_batch(model, batch)
        self.step_records = len(batch)
        return self.step_means[0]

    def evaluate(self, *_: Any, **__: Any) -> dict[str, float]:
        self._seed_step(0)  # With the same random draws, validations differ only by the model.
        with torch.no_grad():
            means = self._run_batch(self.model.eval(), self.eval_dataset).tolist()
        names = [f"eval_{name}" for name in self.loss.measures]
        metrics = dict(zip(names, means, strict=True))
        self.log(dict(metrics))
        self.control = self.callback_handler.on_evaluate(
            self.args, self.state, self.control, metrics
        )
        return metrics

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            logs |= self._step_measures()
            logs["seconds"] = time.perf_counter() - self.step_start_time
        super().log(logs, start_time)

    def _step_measures(self) -> dict[str, float]:
        """Read the step's measures only now, when Trainer has had to wait for the device anyway.

        Trainer logs every step, and does so before it validates or saves the new weights.
        """
        measures = dict(zip(self.loss.measures, self.step_means.tolist(), strict=True))
        if not math.isfinite(measures["loss"]):
            raise UserError(
                f"The loss became {measures['loss']} at step {self.state.global_step}. Lower "
                "training.learning_rate or, if the run uses float16, set base_model.precision to "
                "bfloat16."
            )
        return measures | {"records": self.step_records}

    def _seed_step(self, step: int) -> None:
        seeds = np.random.SeedSequence([self.args.seed, step, self.args.process_index])
        torch.manual_seed(int(seeds.generate_state(1)[0]))

    def _batch_at(self, step: int) -> Records:
        return [self.records[index] for index in self.schedule.batch(step)]

    def _local_share(self, records: Records) -> Records:
        """Return those of the records that this process computes."""
        shares = split_among_workers(records, self.args.world_size)
        return [records[index] for index in shares[self.args.process_index]]

    def _run_batch(self, model: nn.Module, records: Records) -> Tensor:
        """Return the mean of each measure over all processes, and in training add the gradients."""
        static_step = self.static_step
        if static_step is None:
            return self._run_passes(model, records)
        try:
            return self._run_passes(model, records)
        except RuntimeError as error:
            if not (is_out_of_memory(error) and static_step.holds_memory):
                raise
        # Only here, after the handler, has the error let go of the failed pass's tensors.
        model.zero_grad()
        static_step.give_up("its graphs leave too little memory for the rest of the run")
        return self._run_passes(model, records)

    def _run_passes(self, model: nn.Module, records: Records) -> Tensor:
        """Split the batch into as many passes as the budget requires. None waits for the device."""
        terms = self.loss.terms(self._local_share(records))
        weight = self.loss.weight(records)
        totals = torch.zeros(len(self.loss.measures), device=self.args.device)
        passes = self.budget.split([term.examples for term in terms]) or [[]]
        with self._logprobs_function(model) as logprobs_of:
            for number, indices in enumerate(passes, start=1):
                pass_terms = [terms[index] for index in indices]
                if not pass_terms:
                    # This process has no work, but the others wait for it to take part in the pass.
                    zero_loss = idle_pass(model)
                    if model.training:
                        self.accelerator.backward(zero_loss)
                    continue
                defers_sync = model.training and number < len(passes)
                with self.accelerator.no_sync(model) if defers_sync else nullcontext():
                    sums = self._sums(logprobs_of, pass_terms)
                    if model.training:
                        # DDP averages the processes' gradients, and we need their sum.
                        self.accelerator.backward(sums[0] * (self.args.world_size / weight))
                totals += sums.detach()
        return self.accelerator.reduce(totals, "sum") / weight

    def _logprobs_function(self, model: nn.Module) -> AbstractContextManager[TreeLogprobs]:
        if self.static_step and model.training:
            return self.static_step.step(steps_left=self.args.max_steps - self.state.global_step)
        return nullcontext(partial(token_logprobs, model))

    def _sums(self, logprobs_of: TreeLogprobs, terms: Sequence[Term]) -> Tensor:
        tree = TokenTree.merge([example for term in terms for example in term.examples])
        of_tokens = logprobs_of(tree)
        by_example = of_tokens.split([example.target_count for example in tree.examples])
        of_examples = torch.stack([logprobs.sum() for logprobs in by_example])

        def constant(values: Any) -> Tensor:
            return to_device(np.array(values, np.float32), of_tokens.device)

        return torch.stack(list(self.loss.sums(Logprobs(of_tokens, of_examples, constant), terms)))
