"""Look for personal data in all the records, and choose `data.redact`."""

from collections import Counter
from dataclasses import dataclass

from trunktune.config import SPLITS, PersonalKind
from trunktune.data.personal.kinds import KINDS
from trunktune.data.personal.redactor import NOT_FOUND, Redactor, describe_kinds, placeholders_in
from trunktune.data.personal.stored_records import answer_texts
from trunktune.data.prompts import Prompts


@dataclass(frozen=True)
class RedactionChoice:
    kinds: list[PersonalKind]
    notes: list[str]


def choose_redaction(prompts: Prompts) -> RedactionChoice:
    """Choose each kind that a row holds, in any column, unless a model must learn to write it."""
    redactor = Redactor.of(KINDS)
    in_records = Counter[PersonalKind]()
    first_answer: dict[PersonalKind, str] = {}
    for split in SPLITS:
        for conversation in prompts.conversations(split):
            # A log that was redacted already has placeholders, and its model needs the key too.
            found = placeholders_in(redactor.value(conversation.rows))
            in_records.update(found)
            if found:
                for kind in _kinds_written(answer_texts(conversation), redactor):
                    first_answer.setdefault(kind, conversation.origin)

    kinds = [kind for kind in KINDS if in_records[kind] and kind not in first_answer]
    notes = []
    if kinds:
        counts = ", ".join(f"{describe_kinds([kind])} in {in_records[kind]:,}" for kind in kinds)
        notes.append(
            f"Personal data was found: {counts} of the records. data.redact replaces it with "
            "placeholders before anything is stored or sent."
        )
    for kind, origin in first_answer.items():
        notes.append(
            f"{kind} is not in data.redact, because answers hold {describe_kinds([kind])} (first: "
            f"{origin}), and the model would learn to write {KINDS[kind].placeholder} instead. So "
            "they are stored and trained on as they are. Add it if no answer needs a real one."
        )
    if not notes:
        notes.append(f"No {describe_kinds(KINDS, 'or')} were seen.")
    if not kinds:  # Otherwise the notes of the redacted data say so.
        notes[-1] += f" {NOT_FOUND}"
    return RedactionChoice(kinds, notes)


def _kinds_written(answers: list[object], redactor: Redactor) -> list[PersonalKind]:
    """Return the kinds of which the answers hold real values, and not just placeholders."""
    before, after = str(answers), str(redactor.value(answers))
    return [
        name
        for name, kind in KINDS.items()
        if after.count(kind.placeholder) > before.count(kind.placeholder)
    ]
