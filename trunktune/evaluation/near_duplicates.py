"""Find the test items whose prompts training nearly has, as those flatter a score."""

from collections.abc import Iterator, Sequence
from functools import partial

from trunktune.config import Turns
from trunktune.contenders.training_examples import text_to_compare
from trunktune.data.prompts import Prompts
from trunktune.data.questions import Item, scored_questions
from trunktune.data.similarity import find_near_duplicates


def near_duplicate_items(items: Sequence[Item], history: Prompts, turns: Turns) -> list[int]:
    """Return the indexes of the items that have a near-duplicate in the training split."""
    text_of = partial(text_to_compare, with_system=history.manifest.system_text_is_in_question)

    def training_texts() -> Iterator[str]:
        for conversation in history.task_conversations("train"):
            yield from map(text_of, scored_questions(conversation, turns))

    return sorted(find_near_duplicates([text_of(item.first) for item in items], training_texts))
