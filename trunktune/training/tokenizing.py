"""Tokenize every split, and gather the counts and samples that `inspect` shows."""

import json
import math
from collections.abc import Iterator, Set
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby, islice
from pathlib import Path

import numpy as np

from trunktune.answers import answer_type_for
from trunktune.answers.calibration_questions import store_calibration_questions
from trunktune.config import SPLITS, Identity
from trunktune.data.conversation import Conversation
from trunktune.data.leakage import hashes_to_remember
from trunktune.data.prompts import Prompts
from trunktune.data.questions import Question
from trunktune.errors import UserError
from trunktune.objectives.objective import Objective
from trunktune.prompts.encoding import Encoder, join_turns
from trunktune.prompts.tokens import (
    QUESTIONS_SUFFIX,
    SEEN_PROMPTS_FILE,
    LengthBar,
    SplitCounts,
    TextSpan,
    TokenizedRecords,
    Tokens,
    TokensManifest,
)
from trunktune.prompts.turns import Dropped, Turn
from trunktune.runtime.local_files import json_line, scratch_folder
from trunktune.runtime.parallel import Chunk, map_chunks
from trunktune.runtime.progress import progress
from trunktune.training.hyperparameters import BatchSchedule
from trunktune.training.split_tally import (
    SplitTally,
    explain_empty_training_split,
    explain_large_losses,
)
from trunktune.tree.merge import Example, count_nodes_of_rows

HISTOGRAM_BARS = 8
MAX_LOST_FRACTION = 0.05
"""A run may drop this share of its answers as too long, and as many that the template refuses."""


def training_turns(
    conversation: Conversation,
    prompts: Prompts,
    encoder: Encoder,
    objective: Objective,
    suite_hashes: Set[str],
) -> Iterator[Turn | Dropped]:
    """Yield the objective's turns, but drop those whose prompt is blank or a case of a suite."""
    in_suite = _answers_in_suite(conversation, prompts.manifest.identity, encoder, suite_hashes)
    for turn in objective.turns(encoder, conversation):
        if isinstance(turn, Dropped):
            yield turn
            continue
        question = Question(conversation, turn.index)
        is_blank = question.is_blank(prompts.manifest.input_is_in_system_text)
        if not is_blank and turn.index not in in_suite:
            yield turn
        elif not question.answer.rejected:  # A pair is counted once, for its chosen answer.
            yield Dropped("empty_prompt" if is_blank else "in_suite")


def _answers_in_suite(
    conversation: Conversation, identity: Identity, encoder: Encoder, suite_hashes: Set[str]
) -> set[int]:
    """Return the indices of the messages that would teach the answer to a suite's case."""
    indices: set[int] = set()
    if not suite_hashes:
        return indices
    trains_history = encoder.config.train_on == "all"
    for index, hashes in enumerate(hashes_to_remember(conversation, identity)):
        follows_a_case = conversation.messages[index].parent in indices
        if not suite_hashes.isdisjoint(hashes) or (trains_history and follows_a_case):
            indices.add(index)
    return indices


def tokenize(
    prompts: Prompts,
    encoder: Encoder,
    objective: Objective,
    batch_size: int,
    seed: int,
    suite_hashes: Set[str],
    samples: int = 3,
) -> Tokens:
    """Tokenize every split into a new artifact, which shows `samples` training examples as text.

    `batch_size` and `seed` only serve to count the tokens that the batches' trees will compute.
    """
    folder = scratch_folder()
    answer_type = answer_type_for(encoder.format.form)
    notes = answer_type.check_decodable(prompts, encoder)
    if answer_type.has_confidence:
        store_calibration_questions(prompts, folder)

    tallies = {}
    for split in SPLITS:
        tally = _write_split(prompts, encoder, objective, suite_hashes, folder / split)
        if split == "train" and not TokenizedRecords(folder / split):
            raise UserError(explain_empty_training_split(tally, encoder.config.max_length))
        tallies[split] = tally

    training = tallies["train"]
    if training.with_rejected and not training.rejected_turns:
        notes.append(
            f"The model never sees the rejected answers of {training.with_rejected:,} training "
            f"records, as {objective.name} does not read them. training.objective: dpo does."
        )
    allowed_fraction = max(MAX_LOST_FRACTION, prompts.manifest.max_bad_fraction)
    training_records = TokenizedRecords(folder / "train")
    training_examples = (example for record in training_records for example in record)
    shown_examples = islice(training_examples, samples * len(objective.sample_titles))
    manifest = TokensManifest(
        patterns=encoder.format.patterns,
        encoding=encoder.format.encoding,
        escapes=encoder.format.escapes,
        form=answer_type.form,
        redact=prompts.manifest.redact,
        notes=notes,
        needed_length=training.length_to_lose_at_most(MAX_LOST_FRACTION),
        problems=list(explain_large_losses(training, allowed_fraction)),
        objective=objective.name,
        splits={
            split: _split_counts(TokenizedRecords(folder / split), tally, batch_size, seed)
            for split, tally in tallies.items()
        },
        batch_size=batch_size,
        columns=prompts.manifest.columns,
        identity=prompts.manifest.identity,
        frame=prompts.manifest.frame,
        longest_answer=training.longest_answer,
        lengths=_length_histogram(np.diff(training_records.example_starts)),
        samples=[_text_spans(example, encoder) for example in shown_examples],
    )
    return Tokens.seal(folder, manifest)


def _write_split(
    prompts: Prompts, encoder: Encoder, objective: Objective, suite_hashes: Set[str], stem: Path
) -> SplitTally:
    """Write the files of the split that `stem` is named after, and return its tally."""
    split = stem.name
    is_trained = split == "train"
    kept_out = suite_hashes if is_trained else set()
    task = partial(_tokenize_chunk, prompts, encoder, objective, kept_out, is_trained)
    tally = SplitTally(keeps_only_openings=encoder.config.truncate == "right")
    example_lengths = []
    record_sizes = []
    with (
        stem.with_suffix(".ids").open("wb") as ids_file,
        stem.with_suffix(".trained").open("wb") as mask_file,
        stem.with_suffix(QUESTIONS_SUFFIX).open("wb") as questions_file,
        stem.with_name(SEEN_PROMPTS_FILE).open("ab") as seen_file,
        progress(f"Tokenizing {split}", prompts.manifest.records[split]) as advance,
        map_chunks(task, prompts.path / f"{split}.jsonl") as parts,
    ):
        for part in parts:
            ids_file.write(part.ids)
            mask_file.write(part.trained)
            questions_file.write(part.questions)
            seen_file.write(part.seen_prompts)
            example_lengths += part.example_lengths
            record_sizes += part.record_sizes
            tally.add(part.tally)
            advance(part.tally.records)
    np.cumsum([0, *example_lengths], dtype="<i8").tofile(stem.with_suffix(".example_starts"))
    np.cumsum([0, *record_sizes], dtype="<i8").tofile(stem.with_suffix(".record_starts"))
    return tally


@dataclass
class _TokenizedChunk:
    """What some consecutive records add to the tally and to the files of their split."""

    tally: SplitTally
    ids: bytearray = field(default_factory=bytearray)
    trained: bytearray = field(default_factory=bytearray)
    questions: bytearray = field(default_factory=bytearray)
    seen_prompts: bytearray = field(default_factory=bytearray)
    example_lengths: list[int] = field(default_factory=list)
    record_sizes: list[int] = field(default_factory=list)
    """The number of examples in each record that has any."""


def _tokenize_chunk(
    prompts: Prompts,
    encoder: Encoder,
    objective: Objective,
    suite_hashes: Set[str],
    is_trained: bool,
    chunk: Chunk,
) -> _TokenizedChunk:
    tally = SplitTally(keeps_only_openings=encoder.config.truncate == "right")
    part = _TokenizedChunk(tally)
    for _, line in chunk:
        conversation = Conversation.from_json(json.loads(line))
        tally.escaped += any(
            encoder.vocabulary.escapes_control_token(message.content, message.trusted)
            for message in conversation.messages
        )
        turns = training_turns(conversation, prompts, encoder, objective, suite_hashes)
        examples = join_turns(tally.count_and_filter(turns, conversation))
        if not examples:
            continue
        part.record_sizes.append(len(examples))
        for example in examples:
            part.ids += example.ids.astype("<i4").tobytes()
            part.trained += example.trained.tobytes()
            part.example_lengths.append(len(example.ids))
        if not objective.needs_answers:
            part.questions += json_line([conversation.to_json(), tally.answer_indices])
        if is_trained:
            prompt_hashes = hashes_to_remember(conversation, prompts.manifest.identity)
            for index in tally.answer_indices:
                for prompt_hash in sorted(prompt_hashes[index]):
                    part.seen_prompts += f"{prompt_hash}\n".encode()
    tally.trained_tokens = part.trained.count(1)
    return part


def _split_counts(
    records: TokenizedRecords, tally: SplitTally, batch_size: int, seed: int
) -> SplitCounts:
    schedule = BatchSchedule(len(records), batch_size, seed)
    first_epoch = map(schedule.batch, range(schedule.steps_per_epoch))
    return SplitCounts(
        records=tally.records,
        examples=len(records.example_starts) - 1,
        turns=tally.turns,
        cut=tally.truncated,
        lost_system=tally.lost_system,
        escaped=tally.escaped,
        dropped=tally.dropped,
        first_dropped=tally.first_dropped,
        tokens=int(records.example_starts[-1]),
        trained_tokens=tally.trained_tokens,
        tree_tokens=sum(map(count_nodes_of_rows, records.inputs(first_epoch))),
    )


def _length_histogram(lengths: np.ndarray) -> list[LengthBar]:
    shortest = int(lengths.min())
    longest = int(lengths.max())
    width = math.ceil((longest - shortest + 1) / HISTOGRAM_BARS)
    counts = np.bincount((lengths - shortest) // width).tolist()
    starts = range(shortest, longest + 1, width)
    return [
        {"from": start, "to": start + width - 1, "count": count}
        for start, count in zip(starts, counts, strict=True)
    ]


def _text_spans(example: Example, encoder: Encoder) -> list[TextSpan]:
    """Decode an example, split wherever the loss mask changes or control tokens begin or end."""
    vocabulary = encoder.vocabulary
    is_control = np.isin(example.ids, list(vocabulary.control_tokens))
    token_flags = zip(example.trained.tolist(), is_control.tolist(), strict=True)
    spans = []
    start = 0
    for (trained, control), run in groupby(token_flags):
        end = start + len(list(run))
        text = vocabulary.decode_after(example.ids[:start], example.ids[start:end])
        spans.append(TextSpan(text=text, trained=trained, control=control))
        start = end
    return spans
