"""Check a data set's answers against their type, and write them all in one spelling."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from trunktune.answers import ANSWER_TYPES
from trunktune.answers.answer_type import AnswerType, answered_questions, task_questions
from trunktune.config import SPLITS, AnswersConfig
from trunktune.data.cells import BadRecord
from trunktune.data.conversation import Conversation
from trunktune.data.prompts import Prompts
from trunktune.data.questions import final_questions, scored_questions
from trunktune.data.record_reading import BadRecordLog
from trunktune.runtime.local_files import scratch_folder, write_json_lines

SKIPPED_RECORDS_NAMED = 5


def normalize_answers(
    prompts: Prompts, config: AnswersConfig, max_bad_fraction: float = 0
) -> Prompts:
    """Return the prompts with their answers normalised, and without invalid training records.

    An answer outside `answers.labels` is a bad record in the other splits too, unless they hold
    the newest records, where it is drift. A correction is never drift.
    `data.mix` may be of another task, so only the main source's answers must be valid.
    """
    answer_type, notes = ANSWER_TYPES[config.type].from_data(prompts, config)
    if answer_type.form is None:
        return prompts
    skipped = BadRecordLog(max_bad_fraction)
    kept = Counter[str]()
    rewritten = Counter[str]()
    invalid: dict[str, list[str]] = {}
    unlike_final: list[str] = []

    def normalized(split: str) -> Iterator[dict[str, Any]]:
        main_records = prompts.manifest.records[split] - prompts.manifest.mixed_in.get(split, 0)
        for index, conversation in enumerate(prompts.conversations(split)):
            corrected_by = ""
            try:
                if index < main_records:
                    write_out_blanks(conversation, answer_type, prompts.manifest.needs_answers)
                rewritten[split] += _normalize(conversation, answer_type, index >= main_records)
                if index < main_records:
                    for question in answered_questions(conversation):
                        corrected_by = question.answer.corrected_by
                        answer_type.validate(question.answer)
                    _normalize_rejected(conversation, answer_type)
                    if split == "train" and _has_turn_in_another_form(conversation, answer_type):
                        unlike_final.append(conversation.origin)
            except BadRecord as error:
                origin = corrected_by or conversation.origin
                may_be_drift = prompts.manifest.has_times and not corrected_by
                if split == "train" or (config.labels and not may_be_drift):
                    skipped.add(origin, error)
                    continue
                invalid.setdefault(split, []).append(f"{origin}: {error}")
            kept[split] += 1
            yield conversation.to_json()

    folder = scratch_folder()
    for split in SPLITS:
        write_json_lines(folder / f"{split}.jsonl", normalized(split))
    skipped.check(kept.total())
    if skipped.found:
        notes.append(f"Skipped {len(skipped.found):,} bad records; `audit` lists them all.")
        notes += skipped.found[:SKIPPED_RECORDS_NAMED]
    notes += answer_type.normalizing_notes(rewritten["train"], invalid)
    if config.labels and (drifted := [*invalid.get("validation", ()), *invalid.get("test", ())]):
        notes.append(
            f"{len(drifted):,} of the newest records have a label outside answers.labels, and "
            f"count as wrong. List it there before they become training data. First: {drifted[0]}"
        )
    if unlike_final:
        notes.append(
            f"In {len(unlike_final):,} training chats (first: {unlike_final[0]}), an earlier "
            f"answer is trained as it is written, which is not how a {answer_type.name} model must "
            "answer. Write it as `inspect` shows the last one, or give it `weight: 0`."
        )
    form = answer_type.form.model_copy(update={"spaces_after_prompts": _usual_spaces(prompts)})
    records = {split: kept[split] for split in SPLITS}
    changes = {"records": records, "form": form, "form_notes": notes}
    return Prompts.seal(folder, prompts.manifest.model_copy(update=changes))


def normalize_cases(cases: Prompts, answer_type: AnswerType) -> Prompts:
    """Return a suite's cases with their answers in the spelling that a model was trained in."""

    def normalized(conversation: Conversation) -> dict[str, Any]:
        write_out_blanks(conversation, answer_type, cases.manifest.needs_answers)
        _normalize(conversation, answer_type)
        return conversation.to_json()

    folder = scratch_folder()
    for split in SPLITS:
        write_json_lines(folder / f"{split}.jsonl", map(normalized, cases.conversations(split)))
    return Prompts.seal(folder, cases.manifest.model_copy(update={"form": answer_type.form}))


def write_out_blanks(
    conversation: Conversation, answer_type: AnswerType, needs_answers: bool
) -> None:
    """Where a blank cell is an answer, give it a text, so that nothing takes it for missing."""
    if not answer_type.blank_is_an_answer:
        return
    for question in final_questions(conversation):
        answer = question.answer
        if answer.is_empty and question.has_answer_field(needs_answers):
            answer.content = answer_type.normalize("")
            answer.trusted = []
            if answer.cells is not None:
                answer.cells = answer.content


def _normalize(
    conversation: Conversation, answer_type: AnswerType, is_mixed_in: bool = False
) -> int:
    """Normalise the answers in place. Return how many changed by more than outer white space.

    An answer from `data.mix` may be of another task, and changes only if it becomes a valid one.
    """
    changed = 0
    for question in answered_questions(conversation):
        answer = question.answer
        text = answer_type.normalize(answer.content)
        if text != answer.content and (not is_mixed_in or answer_type.can_be_trained(text)):
            changed += text != answer.content.strip()
            answer.content = text
            answer.trusted = []
    return changed


def _normalize_rejected(conversation: Conversation, answer_type: AnswerType) -> None:
    """Write a rejected answer like the chosen one, or the form alone would tell them apart.

    It is left alone where its form is all that is wrong with it.
    """
    for question in answered_questions(conversation):
        index = conversation.rejected_sibling(question.index)
        if index is None or conversation.messages[index].tool_calls:
            continue
        rejected = conversation.messages[index]
        text = answer_type.normalize(rejected.content)
        is_new = text not in (rejected.content, question.answer.content)
        if is_new and answer_type.can_be_trained(text):
            rejected.content = text
            rejected.trusted = []


def _has_turn_in_another_form(conversation: Conversation, answer_type: AnswerType) -> bool:
    """Return whether a chat trains an earlier answer that normalising would change.

    Such an answer is not rewritten, because the hashes of the later prompts include it.
    """
    return any(
        answer_type.normalize(question.reference) != question.reference
        for question in scored_questions(conversation, "all")
        if not question.answer.final and not question.calls
    )


def _usual_spaces(prompts: Prompts) -> int:
    """Return the commonest number of spaces at the end of a training prompt."""
    counts = Counter(
        len(question.text) - len(question.text.rstrip(" "))
        for question in task_questions(prompts, "train")
    )
    return counts.most_common(1)[0][0] if counts else 0
