"""Turn stored records into conversations, filling the config's patterns with a table's cells."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache, partial
from itertools import islice
from typing import Any

from trunktune.artifacts import Artifact, Stored
from trunktune.config import SPLITS, Identity, PatternConfig, PersonalKind, Turns
from trunktune.data.answer_form import AnswerForm
from trunktune.data.boilerplate import BoilerplateFinder, PromptBoilerplate
from trunktune.data.conversation import Conversation
from trunktune.data.corrected_answers import put_answer
from trunktune.data.reader import Reader
from trunktune.data.records import Records
from trunktune.runtime.local_files import json_line, scratch_folder
from trunktune.runtime.parallel import Chunk, map_chunks


class PromptsManifest(Stored):
    """Describes a `Prompts` folder. Fields that `RecordsManifest` also has are copied from it."""

    records: dict[str, int]
    needs_answers: bool
    patterns: PatternConfig
    columns: dict[str, str] = {}
    """This is the main source's `data.columns`."""
    identity: Identity = "prompt"
    mixed_in: dict[str, int] = {}
    frame: PromptBoilerplate | None = None
    """The text that all training prompts of the main source share."""
    input_is_in_system_text: bool = False
    test_is_held_out: bool = False
    notes: list[str] = []
    form: AnswerForm | None = None
    form_notes: list[str] = []
    max_bad_fraction: float = 0.0
    has_times: bool = False
    redact: list[PersonalKind] = []
    suite_turns: Turns = "last"
    """For the cases of a suite, the turns that it scores, and so keeps out of training."""

    @property
    def system_text_is_in_question(self) -> bool:
        """Whether a record's system text must be read to tell its question from another's."""
        return self.identity == "with_system" or self.input_is_in_system_text


class Prompts(Artifact[PromptsManifest]):
    """The data as conversations, one on each line of `<split>.jsonl`."""

    MANIFEST_TYPE = PromptsManifest

    def conversations(self, split: str) -> Iterator[Conversation]:
        return map(Conversation.from_json, self.lines(split))

    def main_conversations(self, split: str) -> Iterator[Conversation]:
        """Return the conversations of the main source, without those from `data.mix`."""
        count = self.manifest.records[split] - self.manifest.mixed_in.get(split, 0)
        return islice(self.conversations(split), count)

    def task_conversations(self, split: str) -> Iterator[Conversation]:
        """Leave out `data.mix` if labels or a schema keep the model from answering it."""
        return self.main_conversations(split) if self.manifest.form else self.conversations(split)


def build_prompts(records: Records, patterns: PatternConfig, leaves_only: bool = False) -> Prompts:
    """Read every record as a conversation.

    With `leaves_only`, an answer in a chained table is final only if no round follows it.
    """
    manifest = records.manifest
    folder = scratch_folder()
    finder = BoilerplateFinder()
    main_columns: dict[str, str] = {}
    main_train_count = manifest.records["train"] - manifest.mixed_in.get("train", 0)
    for split in SPLITS:
        main_count = main_train_count if split == "train" else 0
        task = partial(_read_chunk, patterns, manifest.needs_answers, leaves_only, main_count)
        with (
            (folder / f"{split}.jsonl").open("wb") as file,
            map_chunks(task, records.path / f"{split}.jsonl") as parts,
        ):
            for part in parts:
                file.writelines(part.lines)
                finder.merge(part.finder)
                main_columns = part.main_columns or main_columns
    return Prompts.seal(
        folder,
        PromptsManifest(
            records=manifest.records,
            needs_answers=manifest.needs_answers,
            patterns=patterns,
            columns=main_columns,
            identity=manifest.identity,
            mixed_in=manifest.mixed_in,
            frame=finder.result(),
            input_is_in_system_text=manifest.input_is_in_system_text,
            test_is_held_out=manifest.test_is_held_out,
            notes=manifest.notes,
            max_bad_fraction=manifest.max_bad_fraction,
            has_times=manifest.has_times,
            redact=manifest.redact,
        ),
    )


@dataclass
class _ReadChunk:
    """Conversations as they are stored, and what those of the main source have in common."""

    lines: list[bytes] = field(default_factory=list)
    finder: BoilerplateFinder = field(default_factory=BoilerplateFinder)
    main_columns: dict[str, str] = field(default_factory=dict)


def _read_chunk(
    patterns: PatternConfig, needs_answers: bool, leaves_only: bool, main_count: int, chunk: Chunk
) -> _ReadChunk:
    """Read some records of a file whose first `main_count` are the main source's training data."""

    @cache
    def reader_for(format_name: str, columns: tuple[tuple[str, str], ...]) -> Reader:
        return Reader(format_name, dict(columns), patterns, needs_answers)

    part = _ReadChunk()
    for index, line in chunk:
        record = json.loads(line)
        reader = reader_for(record["format"], tuple(record["columns"].items()))
        conversation = _read_stored_record(record, reader)
        if leaves_only and reader.links:
            _keep_only_leaves_final(conversation)
        if index < main_count:
            part.finder.add(conversation)
            part.main_columns = record["columns"]
        part.lines.append(json_line(conversation.to_json()))
    return part


def _read_stored_record(record: dict[str, Any], reader: Reader) -> Conversation:
    conversation = reader.read(record["rows"], record["parents"])
    conversation.origin = record["origin"]
    conversation.group = record["group"]
    conversation.row_numbers = record.get("row_numbers", [])  # Older releases did not store them.
    conversation.time = datetime.fromisoformat(record["time"]) if "time" in record else None
    for corrected in record.get("corrections", ()):
        put_answer(conversation, corrected, reader.patterns.output)
    conversation.redacted = record.get("redacted", [])
    for index, hashes in zip(
        conversation.answers(), record.get("original_hashes", ()), strict=False
    ):
        conversation.messages[index].original_hashes = hashes
    return conversation


def _keep_only_leaves_final(conversation: Conversation) -> None:
    messages = conversation.messages
    for answer in conversation.answers():
        prompt = messages[answer].parent
        previous_answer = None if prompt is None else messages[prompt].parent
        if previous_answer is not None:
            messages[previous_answer].final = False
