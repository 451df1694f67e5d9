"""Check that an export, loaded with plain transformers, answers as the evaluated model does."""

import gc
import math
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from peft import PeftModel
from transformers import AutoTokenizer, GenerationConfig

from trunktune.contenders.model import Model
from trunktune.data.prompts import Prompts
from trunktune.export.agreement import DRIFT_LIMITS, Agreement
from trunktune.export.probes import Probe, find_probes
from trunktune.export.serving_rules import ServingRules
from trunktune.models.adapter_keys import Nesting
from trunktune.models.identity import saved_quantization
from trunktune.models.loading import load_base
from trunktune.models.memory_budget import explain_out_of_memory
from trunktune.models.model_class import auto_class_for, load_config
from trunktune.models.placement import choose_placement, dtype_for
from trunktune.models.stored import ModelSpec, is_adapter
from trunktune.tree.logprobs import token_logprobs
from trunktune.tree.merge import Example, TokenTree, shared_length

MAX_PROMPTS = 4
MAX_NEW_TOKENS = 48


@dataclass(frozen=True)
class _ExpectedAnswer:
    probe: Probe
    ids: list[int]
    logprobs: torch.Tensor


@torch.no_grad()
@explain_out_of_memory()
def compare_with_evaluated(
    folder: Path,
    evaluated: Model,
    prompts: Prompts,
    nesting: Nesting | None = None,
    rules: ServingRules | None = None,
) -> Agreement:
    """Compare the prompt tokens, greedy answers and log-probabilities on a few prompts.

    With the `rules` of the export's template, each prompt is tried in each wording they allow.
    """
    spec = evaluated.spec
    # The adapter stays unmerged here, because two merged models would share any error of the merge.
    expected_answers = _expected_answers(evaluated.unmerged(), prompts)
    precision = _coarsest_precision(spec)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    exported = _load_export(folder, spec, nesting)

    has_nan_weights = any(weight.isnan().any() for weight in exported.parameters())
    drifts = [math.nan if has_nan_weights else 0.0]
    same_prompts = same_answers = ties = 0
    for expected in expected_answers:
        probe = expected.probe
        same_prompts += _gives_same_prompt(tokenizer, probe, rules or ServingRules())
        # One token more than an answer that stopped shows whether the export stops there too.
        has_stopped = expected.ids[-1] in spec.format.stop_ids
        answer, logits = _greedy_answer(exported, folder, probe, len(expected.ids) + has_stopped)
        same_answers += answer == expected.ids
        shared = shared_length(np.array(answer), np.array(expected.ids))
        if shared < min(len(answer), len(expected.ids)):
            gap = logits[shared].max() - logits[shared][expected.ids[shared]]
            ties += bool(gap <= DRIFT_LIMITS[precision] / 2)
        logprobs = _logprobs(exported, probe, expected.ids)
        drifts.append(float((logprobs - expected.logprobs).abs().max()))
    return Agreement(
        prompts=len(expected_answers),
        same_prompts=same_prompts,
        same_answers=same_answers,
        ties=ties,
        drift=float(np.max(drifts)),  # The built-in `max` would lose a NaN.
        precision=precision,
        prompts_given_as_ids=sum(not expected.probe.messages for expected in expected_answers),
    )


def _expected_answers(model: Model, prompts: Prompts) -> list[_ExpectedAnswer]:
    answers = []
    for probe in islice(find_probes(prompts, model.prompter), MAX_PROMPTS):
        (ids,) = model.generate_ids([probe.ids], MAX_NEW_TOKENS)
        answers.append(_ExpectedAnswer(probe, ids, _logprobs(model.network, probe, ids)))
    return answers


def _gives_same_prompt(tokenizer: Any, probe: Probe, rules: ServingRules) -> bool:
    if not probe.messages:  # It is given as token ids, so the template plays no part.
        return True
    for messages in probe.wordings(probe.messages, rules):
        encoded = tokenizer.apply_chat_template(
            messages, tools=probe.tools or None, add_generation_prompt=True
        )
        if encoded["input_ids"] != probe.ids.tolist():
            return False
    return True


def _logprobs(network: Any, probe: Probe, answer: list[int]) -> torch.Tensor:
    return token_logprobs(network, TokenTree.merge([Example.of(probe.ids, answer)]))


def _greedy_answer(
    network: Any, folder: Path, probe: Probe, max_new_tokens: int
) -> tuple[list[int], torch.Tensor]:
    """Return the answer under the export's generation config, and the logits of each token."""
    settings = GenerationConfig.from_pretrained(folder, max_new_tokens=max_new_tokens)
    settings.update(output_logits=True, return_dict_in_generate=True)
    ids = torch.tensor([probe.ids.tolist()], device=network.device)
    output = network.generate(
        input_ids=ids, attention_mask=torch.ones_like(ids), generation_config=settings
    )
    return output.sequences[0, len(probe.ids) :].tolist(), torch.cat(output.logits)


def _coarsest_precision(spec: ModelSpec) -> str:
    """Return the model's dtype or its quantization, whichever has the wider limit on drift."""
    dtype = str(dtype_for(spec.base)).removeprefix("torch.")
    quantization = spec.base.quantization
    if not quantization and spec.weights and is_adapter(spec.weights):
        quantization = saved_quantization(spec.base.id, spec.base.revision)
    if quantization and DRIFT_LIMITS[quantization] > DRIFT_LIMITS[dtype]:
        return quantization
    return dtype


def _load_export(folder: Path, spec: ModelSpec, nesting: Nesting | None) -> Any:
    if is_adapter(folder):
        model_class = getattr(transformers, nesting.served_class) if nesting else None
        base = load_base(spec.base, kind=model_class)
        base.generation_config = GenerationConfig()
        return PeftModel.from_pretrained(base, folder).eval()
    merged = spec.base.model_copy(update={"id": str(folder), "quantization": None})
    gc.collect()  # Reference cycles would otherwise keep the unmerged model in memory.
    return auto_class_for(load_config(merged)).from_pretrained(
        folder,
        trust_remote_code=spec.base.trust_remote_code,
        use_kernels=False,
        **choose_placement(merged, dtype_for(merged)),
    )
