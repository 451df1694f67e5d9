"""Turn a split into the items that are scored: each distinct prompt, with all of its references."""

import hashlib
import json
from collections.abc import Iterable, Sequence

from trunktune.config import Identity, Turns
from trunktune.data.conversation import Conversation
from trunktune.data.leakage import hashes_without_punctuation
from trunktune.data.prompts import Prompts
from trunktune.data.questions import Item, scored_questions
from trunktune.data.splits import stable_fraction


def turns_to_score(prompts: Prompts, split: str, setting: Turns | None) -> Turns:
    """Return `evaluation.turns`, which is `all` by default if the split's chats call tools.

    A model that is constrained to labels or a schema cannot call any.
    """
    if setting or prompts.manifest.form:
        return setting or "last"
    has_calls = any(chat.has_tool_calls for chat in prompts.main_conversations(split))
    return "all" if has_calls else "last"


def load_items(
    prompts: Prompts, split: str, max_items: int | None, seed: int, turns: Turns | None = "last"
) -> list[Item]:
    """Return the items of a split, or a seeded sample of `max_items` of them."""
    manifest = prompts.manifest
    return gather_items(
        prompts.task_conversations(split),
        max_items,
        seed,
        manifest.needs_answers,
        manifest.identity,
        manifest.input_is_in_system_text,
        turns_to_score(prompts, split, turns),
    )


def gather_items(
    conversations: Iterable[Conversation],
    max_items: int | None,
    seed: int,
    needs_answers: bool = True,
    identity: Identity = "prompt",
    counts_system_text: bool = False,
    turns: Turns = "last",
) -> list[Item]:
    """Group the conversations' questions by their exact prompt, and sample the groups.

    Blank questions are left out, and with `needs_answers` so are those that have no answer.
    """
    items: dict[str, Item] = {}
    for conversation in conversations:
        item_ids = _exact_prompt_hashes(conversation)
        prompt_hashes = conversation.prompt_hashes(identity)
        for question in scored_questions(conversation, turns):
            lacks_answer = needs_answers and question.answer.is_empty
            if lacks_answer or question.is_blank(counts_system_text):
                continue
            item_id = item_ids[question.index]
            item = items.setdefault(item_id, Item(item_id, prompt_hashes[question.index]))
            item.questions.append(question)
    return sample_items(list(items.values()), max_items, seed)


def sample_items(items: Sequence[Item], max_items: int | None, seed: int) -> list[Item]:
    """Return a seeded sample of the items, in their original order."""
    # The hash is of the record's own text, so a new prompt format does not change the sample.
    ranked = sorted(items, key=lambda item: stable_fraction(seed, item.prompt_hash))
    chosen_ids = {item.id for item in ranked[:max_items]}
    return [item for item in items if item.id in chosen_ids]


def one_for_each_question(items: Sequence[Item]) -> list[Item]:
    """Take apart the items whose prompt repeats, so that each record's answer counts by itself."""
    return [
        Item(f"{item.id}-{number}", item.prompt_hash, [question])
        for item in items
        for number, question in enumerate(item.questions)
    ]


def independent_groups(items: Sequence[Item], identity: Identity) -> list[str]:
    """Return each item's group. A trivial variant of an earlier prompt joins that one's group.

    The rest of a chat follows its first turn, so that no conversation is in two groups.
    """
    hashes_by_conversation: dict[int, list[str]] = {}
    group_by_prompt: dict[str, str] = {}
    joined: dict[str, str] = {}
    groups = []
    for item in items:
        conversation = item.first.conversation
        key = id(conversation)
        if key not in hashes_by_conversation:
            hashes_by_conversation[key] = hashes_without_punctuation(conversation, identity)
        prompt_hash = hashes_by_conversation[key][item.first.index]
        group = group_by_prompt.setdefault(prompt_hash, conversation.group)
        if item.first.earlier_turn or conversation.group in joined:
            group = group_by_prompt[prompt_hash] = joined.setdefault(conversation.group, group)
        groups.append(group)
    return groups


def counting_unit(items: Sequence[Item]) -> str:
    """Return the word for the independent units that a verdict counts in these items."""
    conversations = [item.first.conversation for item in items]
    if any(len(list(conversation.answers())) > 1 for conversation in conversations):
        return "conversations"
    groups = {conversation.group for conversation in conversations}
    if len(groups) < len({item.prompt_hash for item in items}):
        return "groups"
    return "texts" if items and items[0].first.is_raw_text else "questions"


def _exact_prompt_hashes(conversation: Conversation) -> list[str]:
    """Return, for each message, a hash of exactly what precedes it. Raw text hashes itself."""
    hashes_before: list[str] = []
    hashes_after: list[str] = []
    for message in conversation.messages:
        before = str(conversation.tools) if message.parent is None else hashes_after[message.parent]
        serialized = json.dumps([before, message.role, message.content, message.tool_calls])
        after = hashlib.blake2b(serialized.encode(), digest_size=8).hexdigest()
        hashes_after.append(after)
        hashes_before.append(after if message.role == "text" else before)
    return hashes_before
