"""A version's cascade: the confidence at which its model answers, and whom to ask below that."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Self

from trunktune.artifacts import Artifact, Stored
from trunktune.config import RivalConfig
from trunktune.data.answer_form import AnswerForm
from trunktune.data.conversation import Conversation
from trunktune.data.questions import Question
from trunktune.runtime.local_files import scratch_folder, write_json_lines

EXAMPLES_FILE = "examples.jsonl"


def is_confident(confidence: float | None, threshold: float) -> bool:
    """Return whether the model's answer stands. A question that is too long has no confidence.

    The confidence counts as a caller sees it, which is rounded.
    """
    return confidence is not None and round(confidence, 6) >= threshold


class CascadeManifest(Stored):
    """The threshold, and all that it takes to ask the fallback as the evaluation did."""

    threshold: float
    fallback: str
    """The rival's name in the config."""
    rival: RivalConfig
    """Its endpoint has no price, and names no variable for a key."""
    needs_key: bool = False
    default_system: str | None = None
    """The run's `prompt.system`."""
    form: AnswerForm
    output_pattern: str | None = None
    token_limit: int
    examples: int = 0
    """The number of training examples that its `shots` are chosen from."""
    searches_system_text: bool = False
    """Whether a question's system text counts in that choice."""


class Cascade(Artifact[CascadeManifest]):
    """If the fallback has `shots`, `examples.jsonl` holds the training examples as chats."""

    MANIFEST_TYPE = CascadeManifest

    @classmethod
    def write(cls, manifest: CascadeManifest, examples: Iterable[Question] = ()) -> Self:
        folder = scratch_folder()
        if manifest.examples:
            chats = (_chat_alone(example).to_json() for example in examples)
            write_json_lines(folder / EXAMPLES_FILE, chats)
        return cls.seal(folder, manifest)

    @property
    def threshold(self) -> float:
        return self.manifest.threshold

    def examples(self) -> list[Question]:
        chats = map(Conversation.from_json, self.lines("examples"))
        return [Question(chat, len(chat.messages) - 1) for chat in chats]


def _chat_alone(example: Question) -> Conversation:
    """Leave out the record's other columns and its file's name, as an export may be published."""
    original = example.conversation
    chat = Conversation()
    for index in (*original.history(example.index), example.index):
        chat.append(replace(original.messages[index], row=0))
    return chat
