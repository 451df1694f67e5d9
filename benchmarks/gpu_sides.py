"""Time one side of `benchmarks.gpu`, which starts this with a side, size, device, file and works.

The libraries are imported late, because Unsloth must come before transformers and peft, and
because no side may need another's packages.
"""

import gc
import json
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from benchmarks import gpu_workloads as workloads
from benchmarks.gpu_workloads import ANSWERS, LORA, NEW_TOKENS, SHAPES, TRAINING, Work

DTYPE = torch.bfloat16
MAX_LENGTH = 4096
ROUNDS = 3
STEPS_PER_ROUND = 10

Task = Callable[[], object]


def random_llama(shape: dict[str, Any], device: torch.device) -> Any:
    from transformers import AutoModelForCausalLM, LlamaConfig

    torch.manual_seed(0)
    config = LlamaConfig(**shape, max_position_embeddings=MAX_LENGTH, pad_token_id=0)
    with device:
        return AutoModelForCausalLM.from_config(config, dtype=DTYPE)


class Trunktune:
    def __init__(self, shape: dict[str, Any], device: torch.device, is_static: bool = True) -> None:
        from trunktune.tree.probe import enable_trees

        self.is_static = is_static
        self.model = random_llama(shape, device)
        if not enable_trees(self.model):
            raise RuntimeError("The model cannot take a token tree.")

    def add_lora(self) -> None:
        from trunktune.models.adapters import add_lora

        self.model = add_lora(self.model, **LORA).train()
        self.model.forward = torch.autocast(self.model.device.type, DTYPE)(self.model.forward)

    def backward_pass(self, work: Work, **static_options: Any) -> Task:
        """Return a function that adds the gradients of a new batch, as the trainer does."""
        from trunktune.models.memory_budget import Memory
        from trunktune.training.static.sizes import AtAnyCost
        from trunktune.training.static.step import StaticStep
        from trunktune.tree.logprobs import token_logprobs
        from trunktune.tree.merge import Example, TokenTree

        rng = np.random.default_rng(0)
        budget = Memory(self.model).budget()
        static = StaticStep(self.model, DTYPE, budget, AtAnyCost(), **static_options)
        ordinary = nullcontext(partial(token_logprobs, self.model))

        def run() -> None:
            batch = [Example.of(*row) for row in work.uneven_rows(rng)]
            target_count = sum(example.target_count for example in batch)
            with static.step(steps_left=1) if self.is_static else ordinary as logprobs_of:
                for indices in budget.split([[example] for example in batch]):
                    tree = TokenTree.merge([batch[index] for index in indices])
                    (-logprobs_of(tree).sum() / target_count).backward()
            if static.has_given_up:
                raise RuntimeError("The static step has switched itself off.")

        return run

    def answering(self, prompts: np.ndarray) -> Task | None:
        from trunktune.models.memory_budget import Memory
        from trunktune.tree.generation import Decoding, generate

        if not self.is_static:
            return None
        decoding = Decoding([], NEW_TOKENS, cache_tokens=Memory(self.model).cache_tokens())
        return partial(generate, self.model.eval(), list(prompts.astype(np.int32)), decoding)


class Transformers:
    """Trains as a careful user would, with logits only for the targets."""

    generation_settings: ClassVar[dict[str, str]] = {}

    def __init__(self, shape: dict[str, Any], device: torch.device) -> None:
        self.model = random_llama(shape, device)

    def add_lora(self) -> None:
        from peft import LoraConfig, get_peft_model

        self.model = get_peft_model(self.model, LoraConfig(**LORA)).train()

    def backward_pass(self, work: Work) -> Task:
        rng = np.random.default_rng(0)
        device = self.model.device

        def run() -> None:
            ids = torch.from_numpy(work.even_rows(rng)).to(device, non_blocking=True)
            with torch.autocast(device.type, DTYPE):
                loss = self.loss(ids, work.answer)
            loss.backward()

        return run

    def loss(self, ids: Tensor, answer_length: int) -> Tensor:
        network = self.model.get_base_model()
        states = network.model(input_ids=ids, use_cache=False).last_hidden_state
        target_states = states[:, -answer_length - 1 : -1].flatten(0, 1)
        targets = ids[:, -answer_length:].flatten()
        return self.head_loss(network.lm_head.weight, target_states, targets)

    def head_loss(self, weight: Tensor, states: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(functional.linear(states, weight).float(), targets)

    def answering(self, prompts: np.ndarray) -> Task | None:
        ids = torch.from_numpy(prompts).to(self.model.device)
        settings = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS, "do_sample": False}
        generate = partial(self.model.eval().generate, **settings, **self.generation_settings)
        return partial(generate, ids, attention_mask=torch.ones_like(ids))


class Liger(Transformers):
    def __init__(self, shape: dict[str, Any], device: torch.device) -> None:
        liger = import_module("liger_kernel.transformers")
        liger.apply_liger_kernel_to_llama()
        super().__init__(shape, device)
        vars(self)["head_loss"] = liger.LigerFusedLinearCrossEntropyLoss()


class CompiledLayers(Transformers):
    def add_lora(self) -> None:
        super().add_lora()
        torch._dynamo.config.recompile_limit = 64
        for layer in self.model.get_base_model().model.layers:
            layer.compile(dynamic=False)
        vars(self)["head_loss"] = torch.compile(self.head_loss, dynamic=False)

    def answering(self, prompts: np.ndarray) -> None:
        """`generate` compiles the whole step or nothing, so `CompiledGraphs` stands for both."""


class CompiledGraphs(Transformers):
    """Compiles the whole model with CUDA graphs, as `generate` does when its cache is static."""

    generation_settings: ClassVar[dict[str, str]] = {"cache_implementation": "static"}

    def add_lora(self) -> None:
        super().add_lora()
        vars(self)["loss"] = torch.compile(self.loss, mode="reduce-overhead", dynamic=False)


class Unsloth(Transformers):
    """Unsloth loads only a saved model with a tokenizer, so both are written to `folder`."""

    def __init__(self, shape: dict[str, Any], device: torch.device, folder: Path) -> None:
        self.library = import_module("unsloth").FastLanguageModel
        from tokenizers import Tokenizer, models
        from transformers import PreTrainedTokenizerFast

        random_llama(shape, device).save_pretrained(folder)
        words = models.WordLevel({f"<{n}>": n for n in range(shape["vocab_size"])}, "<3>")
        special = {"pad_token": "<0>", "bos_token": "<1>", "eos_token": "<2>", "unk_token": "<3>"}
        tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(words), **special)
        tokenizer.save_pretrained(folder)
        self.model, _ = self.library.from_pretrained(
            str(folder), MAX_LENGTH, DTYPE, load_in_4bit=False, use_gradient_checkpointing=False
        )

    def add_lora(self) -> None:
        self.library.for_training(self.model, use_gradient_checkpointing=False)
        self.model = self.library.get_peft_model(
            self.model, **LORA, use_gradient_checkpointing=False
        ).train()

    def loss(self, ids: Tensor, answer_length: int) -> Tensor:
        labels = ids.clone()
        labels[:, :-answer_length] = -100
        return self.model(input_ids=ids, labels=labels).loss

    def answering(self, prompts: np.ndarray) -> Task | None:
        self.library.for_inference(self.model)
        return super().answering(prompts)


def training_step(model: Any, backward_pass: Task) -> Task:
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimiser = torch.optim.AdamW(weights, 1e-5, fused=True)

    def step() -> None:
        backward_pass()
        norm = torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimiser.step()
        optimiser.zero_grad()
        if not norm.isfinite():  # Like a trainer that logs each step, this waits for the device.
            raise RuntimeError("The gradient is not finite.")

    return step


def measure(task: Task, repeats: int, device: torch.device) -> dict[str, float]:
    """Time `ROUNDS` rounds of `repeats` calls, after as many calls to warm up."""

    def seconds(count: int) -> float:
        torch.get_device_module(device).synchronize()
        start = time.perf_counter()
        for _ in range(count):
            task()
        torch.get_device_module(device).synchronize()
        return time.perf_counter() - start

    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
    warm_up = seconds(ROUNDS * repeats)
    rounds = [seconds(repeats) / repeats for _ in range(ROUNDS)]
    median = statistics.median(rounds)
    figures = {"seconds": median, "least_seconds": min(rounds), "most_seconds": max(rounds)}
    figures["warm_up_seconds"] = max(warm_up - ROUNDS * repeats * median, 0)
    if device.type == "cuda":
        figures["peak_bytes"] = torch.cuda.max_memory_reserved()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            seconds(1)
        figures["kernels"] = sum(event.device_type.name == "CUDA" for event in profile.events())
    return figures


def main() -> None:
    name, size, device_name, file_name, *works = sys.argv[1:]
    device = torch.device(device_name)
    file = Path(file_name)
    side = {
        "trunktune": Trunktune,
        "trunktune-ordinary": partial(Trunktune, is_static=False),
        "transformers": Transformers,
        "liger": Liger,
        "compiled-layers": CompiledLayers,
        "compiled-graphs": CompiledGraphs,
        "unsloth": partial(Unsloth, folder=file.parent / "model"),
    }[name](SHAPES[size], device)
    is_trial = size == "tiny"
    figures = {}

    def record(work: str, task: Task | None, repeats: int) -> None:
        if task:
            figures[work] = measure(task, 1 if is_trial else repeats, device)
            file.write_text(json.dumps(figures))

    if ANSWERS in works:  # The base model answers, as a merged one would.
        count = 4 if is_trial else workloads.PROMPT_COUNT
        prompts = TRAINING["viggo"].prompts(np.random.default_rng(0), count)
        record(ANSWERS, side.answering(prompts), 1)
    side.add_lora()
    for work in filter(TRAINING.__contains__, works):
        gc.collect()
        torch.cuda.empty_cache()
        record(work, training_step(side.model, side.backward_pass(TRAINING[work])), STEPS_PER_ROUND)


if __name__ == "__main__":
    main()
