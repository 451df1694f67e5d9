"""Time a few real answers, and scale them to any prompts and answer lengths."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice

import numpy as np

from trunktune.contenders.local_completer import group_by_length
from trunktune.contenders.local_model import LocalModel, token_limit_for
from trunktune.data.questions import Item
from trunktune.errors import UserError
from trunktune.models.memory_budget import Memory
from trunktune.tree.attention import uses_tree_attention
from trunktune.tree.generation import Decoding, batches_for, generate
from trunktune.tree.merge import Ids, count_nodes_of_rows
from trunktune.tree.static_decoder import decodes_statically

SAMPLE_PROMPTS = 8
SAMPLE_TOKENS = 48
STEPS_TO_TIME = 6
UNLIMITED = 2**31


@dataclass(frozen=True)
class Rates:
    """The seconds for each prompt token, for each decoding step, and for each row of a step."""

    token: float
    step: float
    row: float


class AnswerTimer:
    """On creation, it times the base model on some of the items, including the longest."""

    def __init__(self, base: LocalModel, items: Sequence[Item], token_limit: int | None) -> None:
        self.base = base
        self.scored_ids: list[Ids] = []
        longest_answers = np.zeros(len(items), int)
        for index, item in enumerate(items):
            for question in item.answered:
                for example in base.prompter.examples(question):
                    self.scored_ids.append(example.inputs)
                    longest_answers[index] = max(longest_answers[index], example.target_count)
        self.prompts = self._prompts_to_time(items)

        memory = Memory(base.network)
        limits = _token_limits(longest_answers, base.decoder.fixed_steps or token_limit)
        pass_tokens = memory.budget(checkpointing=True).tokens
        median_limit = int(np.median(limits))
        self.decoding = Decoding([], median_limit, 0.0, memory.cache_tokens(), pass_tokens)
        self.bytes_per_token = memory.bytes_per_cached_token
        # A tuned model is expected to write as much as the reference, and the base is sampled.
        self.tuned_lengths = np.minimum(np.where(longest_answers, longest_answers, limits), limits)
        self.base_lengths = np.minimum(np.resize(self._sample_base_lengths(), len(items)), limits)

        widest_batch = max(self._batches(self.prompts), key=len)
        self.max_rows = len(widest_batch)
        distinct = [self.prompts[index] for index in widest_batch[-2 * SAMPLE_PROMPTS :]]
        while len(distinct) > 1 and count_nodes_of_rows(distinct) > pass_tokens:
            distinct.pop()
        base.generate_ids([max(self.prompts, key=len)], 1)  # This sets the peak of memory.
        self.rates = self._measure_rates(distinct)

    def unmeasured_bytes(self, shots: int) -> int:
        """Estimate what whole answers, and a rival's examples, add to the key-value cache."""
        shot_tokens = shots * sum(map(len, self.scored_ids)) / max(len(self.scored_ids), 1)
        answer_tokens = self.base_lengths.mean()
        if decodes_statically(self.base.network):  # Its cache is allocated whole.
            answer_tokens = self.decoding.max_new_tokens
        tokens = int(self.max_rows * (answer_tokens + shot_tokens))
        return min(tokens, self.decoding.cache_tokens) * self.bytes_per_token

    def seconds_to_generate(self, lengths: np.ndarray, prompts: Sequence[Ids]) -> float:
        total = 0.0
        for batch in self._batches(prompts):
            steps = np.resize(lengths, len(prompts))[batch] - 1
            total += self.rates.token * self._tokens_read([prompts[index] for index in batch])
            total += self.rates.step * steps.max() + self.rates.row * steps.sum()
        return total

    def seconds_to_score(self) -> float:
        """Return the time of one pass over the items with their references, as a loss needs."""
        return self.rates.token * self._tokens_read(self.scored_ids) if self.scored_ids else 0.0

    def _prompts_to_time(self, items: Sequence[Item]) -> list[Ids]:
        prompts = [self.base.prompter.prompt(item.first) for item in items]
        # Raw text has no prompts, so it is timed on its own tokens.
        usable = [prompt for prompt in prompts if len(prompt)] or self.scored_ids
        if not usable:
            raise UserError("The model can take none of the test prompts. See why with `inspect`.")
        max_length = max(self.base.prompter.context - STEPS_TO_TIME, 1)  # Leave room to decode.
        return [prompt[:max_length] for prompt in usable]

    def _batches(self, prompts: Sequence[Ids]) -> list[list[int]]:
        indices = list(range(len(prompts)))
        network = self.base.network
        is_static = decodes_statically(network)
        return list(batches_for(network, prompts, indices, self.decoding, is_static))

    def _tokens_read(self, rows: Sequence[Ids]) -> int:
        """Only a tree reads a shared prefix once."""
        has_tree = uses_tree_attention(self.base.network)
        return count_nodes_of_rows(rows) if has_tree else sum(map(len, rows))

    def _sample_base_lengths(self) -> list[int]:
        """Answer a few prompts. An answer that does not stop early is taken to reach any limit."""
        stride = max(len(self.prompts) // SAMPLE_PROMPTS, 1)
        prompts = self.prompts[::stride][:SAMPLE_PROMPTS]
        limit = min(self.decoding.max_new_tokens, SAMPLE_TOKENS)
        guides = self.base.decoder.guides(len(prompts))
        answers = self.base.generate_ids(prompts, limit, None, guides)
        return [UNLIMITED if len(answer) >= limit else max(len(answer), 1) for answer in answers]

    def _measure_rates(self, distinct: Sequence[Ids]) -> Rates:
        # Repeats fill the batch cheaply: a tree reads each once, but decodes each as a row.
        wide_batch = list(islice(cycle(distinct), self.max_rows))
        reading, wide_step = self._time_batch(wide_batch)
        _, two_row_step = self._time_batch([distinct[-1][:8]] * 2)
        row = max(wide_step - two_row_step, 0) / max(self.max_rows - 2, 1)
        return Rates(reading / self._tokens_read(wide_batch), max(two_row_step - 2 * row, 0), row)

    def _time_batch(self, prompts: Sequence[Ids]) -> tuple[float, float]:
        """Return the seconds until the first token, and from one token to the next."""
        network = self.base.network
        no_such_id = network.config.get_text_config().vocab_size  # No row may stop early.
        decoding = replace(
            self.decoding,
            stop_ids=[no_such_id],
            max_new_tokens=STEPS_TO_TIME,
            cache_tokens=UNLIMITED,
            tokens_per_wait=1,
        )
        self._batches(prompts)  # Grouping may first probe the model, which must not be timed.
        if decodes_statically(network):  # Nor must capturing its step.
            generate(network, prompts, decoding)
        times = [time.perf_counter()]
        generate(network, prompts, decoding, lambda _: times.append(time.perf_counter()))
        return times[-STEPS_TO_TIME] - times[0], float(np.median(np.diff(times[-STEPS_TO_TIME:])))


def _token_limits(longest_answers: np.ndarray, given_limit: int | None) -> np.ndarray:
    """Return each item's token limit, as `LocalCompleter` sets it."""
    limits = np.full(len(longest_answers), given_limit or 0)
    if not given_limit:
        for group in map(list, group_by_length(longest_answers.tolist())):
            limits[group] = token_limit_for(int(longest_answers[group].max()))
    return limits
