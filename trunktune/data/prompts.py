"""Turn stored records into conversations, with the config's wording around a table's cells."""

from collections.abc import Iterator
from typing import Any

from trunktune.config import SPLITS, PatternConfig
from trunktune.data.conversation import Conversation
from trunktune.data.formats import Reader
from trunktune.data.records import Records
from trunktune.folders import Folder, scratch_folder, write_lines


class Prompts(Folder):
    """`<split>.jsonl` holds a conversation a line."""

    def conversations(self, split: str) -> Iterator[Conversation]:
        return map(Conversation.from_json, self.lines(split))


def build_prompts(records: Records, patterns: PatternConfig, leaves_only: bool = False) -> Prompts:
    needs_answers = records.facts["needs_answers"]

    def conversation_of(record: dict[str, Any]) -> dict[str, Any]:
        reader = Reader(record["format"], record["columns"], patterns, needs_answers)
        conversation = reader.read(record["rows"], record["parents"])
        conversation.origin, conversation.group = record["origin"], record["group"]
        if leaves_only and record["format"] == "chained":
            for message in conversation.messages:
                if message.parent is not None:
                    conversation.messages[message.parent].final = False
        return conversation.to_json()

    folder = scratch_folder()
    for split in SPLITS:
        write_lines(folder / f"{split}.jsonl", map(conversation_of, records.lines(split)))
    return Prompts.seal(
        folder,
        records=records.facts["records"],
        needs_answers=needs_answers,
        patterns=dict(patterns),
    )
