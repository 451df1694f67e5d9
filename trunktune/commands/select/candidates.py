"""Find the questions that a person has answered already, and those that are left to choose from."""

import heapq
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass

from trunktune.answers.answer_type import answered_questions
from trunktune.config import SPLITS, Config, Identity, PatternConfig
from trunktune.data.formats.api_log import is_logged
from trunktune.data.leakage import hashes_without_punctuation
from trunktune.data.prompts import build_prompts
from trunktune.data.questions import Question
from trunktune.data.record_loading import load_records
from trunktune.data.source_files import has_data
from trunktune.data.splits import stable_fraction
from trunktune.errors import counted
from trunktune.flow.derived import table_columns

MAX_LABELLED_SAMPLE = 2000


@dataclass(frozen=True)
class Labelled:
    """`hashes` are of the prompts in every split, and `sample` is drawn from the training split."""

    hashes: set[str]
    sample: list[Question]


@dataclass(frozen=True)
class Candidates:
    """Each question stands for its number of `repeats` in the input."""

    questions: list[Question]
    repeats: list[int]
    notes: list[str]


def find_labelled(config: Config) -> Labelled:
    """Read the config's data, if there is any yet. A logged model's answer is no person's label."""
    if not has_data(config.data):
        return Labelled(set(), [])
    records = load_records(config.data, table_columns(config), needs_answers=False)
    prompts = build_prompts(records, config.prompt.only(PatternConfig))
    hashes = set()

    def training_questions() -> Iterator[Question]:
        for split in SPLITS:
            for conversation in prompts.main_conversations(split):
                for question in answered_questions(conversation):
                    if question.answer.corrected_by or not is_logged(question.record):
                        hashes.add(_prompt_hash(question, config.data.identity))
                        if split == "train":
                            yield question

    def position(question: Question) -> float:
        return stable_fraction(config.seed, _prompt_hash(question, config.data.identity))

    sample = heapq.nsmallest(MAX_LABELLED_SAMPLE, training_questions(), key=position)
    return Labelled(hashes, sample)


def find_candidates(
    read_questions: Callable[[], Iterable[Question]],
    labelled_hashes: Collection[str],
    limit: int,
    identity: Identity,
    seed: int,
) -> Candidates:
    """Return up to `limit` distinct questions. The input is read twice, to hold no more of them."""
    repeats = Counter[str]()
    skipped = Counter[str]()
    for question in read_questions():
        prompt_hash = _prompt_hash(question, identity)
        if question.is_blank(counts_system_text=True):
            skipped["with an empty question"] += 1
        elif prompt_hash in labelled_hashes:
            skipped["that the config's data has a label for"] += 1
        else:
            skipped["with the question of an earlier one"] += int(prompt_hash in repeats)
            repeats[prompt_hash] += 1
    notes = [
        f"Skipped {counted(count, 'record')} {why}." for why, count in skipped.items() if count
    ]
    if len(repeats) > limit:
        notes.append(f"The choice is among a random {limit:,} of the {len(repeats):,} questions.")

    wanted = set(heapq.nsmallest(limit, repeats, key=lambda each: stable_fraction(seed, each)))
    found: dict[str, Question] = {}
    for question in read_questions():
        prompt_hash = _prompt_hash(question, identity)
        if prompt_hash in wanted:
            found.setdefault(prompt_hash, question)
    return Candidates(list(found.values()), [repeats[each] for each in found], notes)


def _prompt_hash(question: Question, identity: Identity) -> str:
    return hashes_without_punctuation(question.conversation, identity)[question.index]
