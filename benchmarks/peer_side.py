"""The side of TRL and transformers in `benchmarks.speed`. Its tasks mirror trunktune_side.py."""

import gc
import math
import time
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM, AutoTokenizer, PrinterCallback, TrainerCallback
from trl import DPOConfig, DPOTrainer, RLOOConfig, RLOOTrainer, SFTConfig, SFTTrainer

from benchmarks.workloads import (
    BATCH_SIZE,
    GROUP_SIZE,
    MODEL_ID,
    NEW_TOKENS,
    Workload,
    longest_length,
    prompt_ids,
)
from trunktune.runtime.local_files import scratch_folder
from trunktune.runtime.process import keep_freed_memory


class _Stopwatch(TrainerCallback):
    seconds = 0.0

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.seconds -= time.perf_counter()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.seconds += time.perf_counter()


def _load_model(workload: Workload, precision: str, attention: str) -> Any:
    # The peer gets the same allocator settings as trunktune.
    gc.collect()
    keep_freed_memory()
    dtype = getattr(torch, precision)
    return AutoModelForCausalLM.from_pretrained(
        workload.model, dtype=dtype, attn_implementation=attention
    )


def _trainer_arguments(
    precision: str, rows_per_step: int, micro_batch: int, **extra: Any
) -> dict[str, Any]:
    return {
        "output_dir": str(scratch_folder()),
        "use_cpu": True,
        "bf16": precision == "bfloat16",
        "activation_checkpointing": False,
        "optim": "adamw_torch_fused",
        "num_train_epochs": 1,
        "per_device_train_batch_size": micro_batch,
        "gradient_accumulation_steps": math.ceil(rows_per_step / micro_batch),
        "report_to": "none",
        "save_strategy": "no",
        "disable_tqdm": True,
    } | extra


def _time_training(trainer_class: Any, model: Any, lora: bool = True, **options: Any) -> float:
    stopwatch = _Stopwatch()
    trainer = trainer_class(
        model,
        processing_class=AutoTokenizer.from_pretrained(MODEL_ID),
        peft_config=LoraConfig(r=16, lora_alpha=32, target_modules="all-linear") if lora else None,
        callbacks=[stopwatch],
        **options,
    )
    trainer.remove_callback(PrinterCallback)
    trainer.train()
    return stopwatch.seconds


def supervised(
    workload: Workload, precision: str, attention: str, lora: bool = True, **settings: Any
) -> tuple[float, None]:
    rows = [example for record in workload.peer_records for example in record]
    # Sorting over all the steps gives the least padding that length grouping could reach.
    rows.sort(key=lambda example: len(example.ids))
    data = [
        {"input_ids": row.ids.tolist(), "completion_mask": row.trained.tolist()} for row in rows
    ]
    steps = math.ceil(len(workload.peer_records) / BATCH_SIZE)
    rows_per_step = math.ceil(len(rows) / steps)
    args = SFTConfig(
        **_trainer_arguments(precision, rows_per_step, **settings),
        max_length=None,
        completion_only_loss=True,
        train_sampling_strategy="sequential",
    )
    # Weights that are trained stay in float32, on both sides.
    model = _load_model(workload, precision if lora else "float32", attention)
    dataset = Dataset.from_list(data)
    return _time_training(SFTTrainer, model, lora, args=args, train_dataset=dataset), None


class _PretokenizedDPOTrainer(DPOTrainer):
    def _prepare_dataset(self, dataset: Dataset, *_: Any) -> Dataset:
        return dataset


def preference(
    workload: Workload, precision: str, attention: str, **settings: Any
) -> tuple[float, None]:
    """TRL's reference pass is inside each step. Ours comes before the steps, and is timed too."""
    pairs = sorted(workload.peer_records, key=longest_length)
    data = [
        {
            "prompt_ids": prompt_ids(chosen).tolist(),
            "chosen_ids": chosen.ids[chosen.trained].tolist(),
            "rejected_ids": rejected.ids[rejected.trained].tolist(),
        }
        for chosen, rejected in pairs
    ]
    args = DPOConfig(
        **_trainer_arguments(precision, min(BATCH_SIZE, len(pairs)), **settings),
        max_length=None,
        train_sampling_strategy="sequential",
    )
    model = _load_model(workload, precision, attention)
    dataset = Dataset.from_list(data)
    return _time_training(_PretokenizedDPOTrainer, model, args=args, train_dataset=dataset), None


def reinforcement(
    workload: Workload, precision: str, attention: str, **settings: Any
) -> tuple[float, None]:
    tokenizer = AutoTokenizer.from_pretrained(MODEL_ID)
    data = [{"prompt": tokenizer.decode(prompt_ids(row))} for (row,) in workload.peer_records]
    rows = GROUP_SIZE * min(BATCH_SIZE, len(data))
    settings["micro_batch"] = min(settings["micro_batch"], rows)
    args = RLOOConfig(
        **_trainer_arguments(precision, rows, **settings),
        num_generations=GROUP_SIZE,
        max_completion_length=NEW_TOKENS,
    )

    def exact_match(completions: list[str], **_: Any) -> list[float]:
        return [float(text == "yes") for text in completions]

    options = {"train_dataset": Dataset.from_list(data), "reward_funcs": exact_match}
    model = _load_model(workload, precision, attention)
    return _time_training(RLOOTrainer, model, args=args, **options), None


def generation(
    workload: Workload, precision: str, attention: str, micro_batch: int
) -> tuple[float, list[list[int]]]:
    model = _load_model(workload, precision, attention)
    stops = workload.stop_ids
    prompts = [prompt_ids(example).tolist() for (example,) in workload.peer_records]
    order = sorted(range(len(prompts)), key=lambda index: len(prompts[index]))
    answers: list[list[int]] = [[] for _ in prompts]
    start = time.perf_counter()
    for first in range(0, len(order), micro_batch):
        batch = order[first : first + micro_batch]
        width = len(prompts[batch[-1]])
        padded = torch.tensor([[-1] * (width - len(prompts[i])) + prompts[i] for i in batch])
        output = model.generate(
            input_ids=padded.clamp(min=0),
            attention_mask=(padded >= 0).long(),
            max_new_tokens=NEW_TOKENS,
            do_sample=False,
            eos_token_id=stops,
            pad_token_id=stops[0],
        )
        for index, ids in zip(batch, output[:, width:].tolist(), strict=True):
            ends = (position + 1 for position, token in enumerate(ids) if token in stops)
            answers[index] = ids[: next(ends, None)]
    return time.perf_counter() - start, answers
