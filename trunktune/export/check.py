"""Does the export, under plain transformers, answer as the model that was judged?"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

from trunktune.data.prompts import Prompts
from trunktune.evaluation.answering import Answerer
from trunktune.evaluation.items import final_answers
from trunktune.models.hardware import choose_device
from trunktune.models.loading import load_base
from trunktune.models.stored import Contender, is_adapter
from trunktune.prompts.encoding import EncodedChat
from trunktune.tree.logprobs import token_logprobs
from trunktune.tree.merge import Example, TokenTree, shared_length

PROMPTS = 4
NEW_TOKENS = 48


@dataclass(frozen=True)
class Check:
    """`drift` is the largest difference in the log-probability of a token of the answers."""

    prompts: int
    same_prompts: int
    same_answers: int
    ties: int
    drift: float

    @property
    def agrees(self) -> bool:
        return self.prompts == self.same_prompts == self.same_answers + self.ties

    def sentence(self) -> str:
        ties = f"; {self.ties} parted from it at a tie, within rounding" if self.ties else ""
        return (
            f"Reloaded with plain transformers and tried on {self.prompts} prompts: "
            f"{self.same_prompts} had the evaluated model's prompt tokens and {self.same_answers} "
            f"its answer{ties}. Log-probabilities differ by at most {self.drift:.1e}."
        )


@dataclass(frozen=True)
class _Probe:
    """Without `messages`, the beginning of a raw text."""

    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]]
    prompt: list[int]
    answer: list[int]
    logprobs: torch.Tensor


@torch.no_grad()
def compare_with_evaluated(folder: Path, contender: Contender, prompts: Prompts) -> Check:
    probes = list(islice(_probes(Answerer(contender), prompts), PROMPTS))
    tokenizer, model = AutoTokenizer.from_pretrained(folder), _plain_model(folder, contender)
    settings = GenerationConfig.from_pretrained(folder, max_new_tokens=NEW_TOKENS)
    settings.update(output_logits=True, return_dict_in_generate=True)
    same_prompts, same_answers, ties, drift = 0, 0, 0, 0.0
    for probe in probes:
        prompt = probe.prompt
        if probe.messages:
            prompt = tokenizer.apply_chat_template(
                probe.messages, tools=probe.tools or None, add_generation_prompt=True
            )["input_ids"]
        ids = torch.tensor([prompt], device=model.device)
        output = model.generate(
            input_ids=ids, attention_mask=torch.ones_like(ids), generation_config=settings
        )
        same_prompts += prompt == probe.prompt
        answer = output.sequences[0, len(prompt) :].numpy(force=True)
        shared = shared_length(answer, np.array(probe.answer))
        same_answers += shared == len(probe.answer)
        if shared < min(len(answer), len(probe.answer)):
            ties += _is_tie(output.logits[shared][0], probe.answer[shared], model.dtype)
        logprobs = token_logprobs(model, TokenTree.merge([Example.of(prompt, probe.answer)]))
        drift = max(drift, float((logprobs - probe.logprobs).abs().max()))
    return Check(len(probes), same_prompts, same_answers, ties, drift)


def _is_tie(logits: torch.Tensor, token: int, dtype: torch.dtype) -> bool:
    """A 16-bit logit is coarse, so two sound kernels can rank a close pair of tokens either way."""
    return bool(logits.max() - logits[token] <= torch.finfo(dtype).eps * logits.max().abs())


def _probes(answerer: Answerer, prompts: Prompts) -> Iterator[_Probe]:
    """Whole prompts without typed control tokens: for those alone the promise holds."""
    encoder = answerer.encoder
    for conversation in chain(prompts.conversations("test"), prompts.conversations("train")):
        answer = final_answers(conversation)[0]
        history = conversation.history(answer.index)
        chat = EncodedChat(encoder, conversation)
        messages = [chat.messages[index] for index in history]
        if answer.message.role == "text":
            prompt = answerer.examples(answer)[0].ids[:16]
        elif not len(prompt := answerer.prompt(answer)) or not chat.is_verbatim(history, prompt):
            continue
        (ids,) = answerer.continuations([prompt], NEW_TOKENS)
        if ids:
            logprobs = token_logprobs(answerer.model, TokenTree.merge([Example.of(prompt, ids)]))
            yield _Probe(messages, chat.tools, prompt.tolist(), ids, logprobs)


def _plain_model(folder: Path, contender: Contender) -> Any:
    if is_adapter(folder):
        from peft import PeftModel

        base = load_base(contender.base)
        base.generation_config = GenerationConfig()
        return PeftModel.from_pretrained(base, folder).eval()
    return AutoModelForCausalLM.from_pretrained(
        folder,
        device_map={"": choose_device(contender.base.device)},
        trust_remote_code=contender.base.trust_remote_code,
    )
