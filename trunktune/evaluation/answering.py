"""A loaded model that answers conversations through its own template."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trunktune.evaluation.items import Answer
from trunktune.evaluation.prompter import Prompter
from trunktune.models.hardware import Memory, memory_advice
from trunktune.models.loading import load_for_answers
from trunktune.models.stored import Contender
from trunktune.progress import Advance
from trunktune.prompts.encoding import Encoder
from trunktune.tree.generation import Decoding, context_length, generate
from trunktune.tree.logprobs import example_logprobs
from trunktune.tree.merge import Example, Ids

TOKENS_WITHOUT_REFERENCES = 256


@dataclass(frozen=True)
class Reply:
    """`ending` is `stop`, `token_limit`, or `unanswerable` for a prompt that cannot be given."""

    text: str
    ending: str
    tokens: int = 0


class Answerer(Prompter):
    @memory_advice()
    def __init__(self, contender: Contender) -> None:
        self.model = load_for_answers(contender.base, contender.weights)
        encoder = Encoder(contender.tokenizer, contender.encoding, contender.escapes)
        super().__init__(encoder, context_length(self.model), contender.patterns)

    @memory_advice()
    def continuations(
        self, prompts: Sequence[Ids], max_new_tokens: int, advance: Advance | None = None
    ) -> list[list[int]]:
        cache_tokens = Memory(self.model).cache_tokens()
        decoding = Decoding(self.encoder.stop_ids, max_new_tokens, cache_tokens=cache_tokens)
        return generate(self.model, prompts, decoding, advance)

    def reply(
        self, answers: Sequence[Answer], max_new_tokens: int, advance: Advance | None = None
    ) -> list[Reply]:
        stops = self.encoder.stop_ids
        prompts = [self.prompt(answer) for answer in answers]
        return [
            Reply(self.text_of(ids), "stop" if ids[-1] in stops else "token_limit", len(ids))
            if ids
            else Reply("", "unanswerable")
            for ids in self.continuations(prompts, max_new_tokens, advance)
        ]

    @memory_advice()
    def losses(self, groups: Sequence[Sequence[Example]], advance: Advance) -> np.ndarray:
        """For each group, the summed negative log-probability of its targets and their number."""
        examples = [example for group in groups for example in group]
        budget = Memory(self.model).budget(checkpointing=True)
        logprobs = iter(example_logprobs(self.model, examples, budget, advance))
        sums = [[next(logprobs) for _ in group] for group in groups]
        rows = [[-sum(float(p.sum()) for p in ps), sum(map(len, ps))] for ps in sums]
        return np.array(rows, float).reshape(-1, 2)


def room_for(references: Sequence[Example]) -> int:
    """A token limit under which every reference, and a somewhat longer answer, would fit."""
    longest = max((example.target_count for example in references), default=0)
    return math.ceil(1.25 * longest) + 8 if longest else TOKENS_WITHOUT_REFERENCES
