"""Run every check on a config's data, and list each suspect record with its worst finding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from trunktune.answers import ANSWER_TYPES, guess_answer_type
from trunktune.answers.answer_type import AnswerType
from trunktune.answers.json import JsonAnswers
from trunktune.answers.label import LabelAnswers
from trunktune.answers.multilabel import MultilabelAnswers
from trunktune.answers.normalizing import write_out_blanks
from trunktune.commands.audit.answer_checks import (
    find_broken_answers,
    find_odd_lengths,
    find_other_spellings,
    find_rare_fields,
)
from trunktune.commands.audit.findings import Entry, Finding
from trunktune.commands.audit.prompt_checks import find_conflicts, find_near_duplicate_prompts
from trunktune.commands.audit.wrong_label_sets import find_wrong_label_sets
from trunktune.commands.audit.wrong_labels import find_wrong_labels
from trunktune.commands.generate.answerer import with_cells
from trunktune.config import SPLITS, Config, PatternConfig
from trunktune.contenders.training_examples import text_to_compare
from trunktune.data.cells import normalise_column
from trunktune.data.conversation import Row
from trunktune.data.correction_rows import (
    ANSWER_COLUMN,
    SOURCE_ANSWER_COLUMN,
    CorrectionReader,
)
from trunktune.data.patterns import parse_cells
from trunktune.data.prompts import Prompts, build_prompts
from trunktune.data.questions import final_questions
from trunktune.data.record_loading import load_records
from trunktune.data.stray_files import AUDIT_COLUMNS
from trunktune.errors import UserError
from trunktune.flow.derived import objective_of, table_columns

MAX_RECORDS = 200_000
_DEFAULT_CHECKS = (find_odd_lengths,)
_CHECKS_BY_ANSWER_TYPE = {
    LabelAnswers.name: (find_other_spellings, find_wrong_labels),
    MultilabelAnswers.name: (find_wrong_label_sets,),
    JsonAnswers.name: (find_odd_lengths, find_rare_fields),
}


@dataclass(frozen=True)
class Audit:
    """`suspects` has the most suspect record first, each with its columns and the added ones."""

    records: int
    suspects: list[Row]

    @property
    def added_columns(self) -> list[str]:
        """The columns that follow a record's own. It may have an `answer` among those already."""
        has_answer = any(list(row)[-1] == ANSWER_COLUMN for row in self.suspects)
        return [*AUDIT_COLUMNS, SOURCE_ANSWER_COLUMN, *([ANSWER_COLUMN] if has_answer else [])]


def audit_data(config: Config) -> Audit:
    data = config.data.model_copy(update={"max_bad_fraction": 1})
    needs_answers = objective_of(config).needs_answers
    records = load_records(data, table_columns(config), needs_answers=needs_answers)
    count = sum(records.manifest.records.values())
    if count > MAX_RECORDS:
        raise UserError(
            f"`audit` takes up to {MAX_RECORDS:,} records, but the data has {count:,}. Audit one "
            "part at a time, or set data.sample_rate."
        )
    prompts = build_prompts(records, config.prompt.only(PatternConfig), data.leaves_only)
    entries, answer_type = _read_entries(prompts, config)

    findings = _run_checks(entries, answer_type, config)
    worst: dict[Entry, Finding] = {}
    for finding in sorted(findings, key=lambda finding: -finding.severity):
        worst.setdefault(finding.entry, finding)
    unreadable = []
    for problem in records.lines("bad"):
        origin, _, reason = problem.partition(": ")
        unreadable.append(dict(zip(AUDIT_COLUMNS, (origin, "", "broken", "", reason), strict=True)))
    reader = CorrectionReader(config.data, config.prompt.only(PatternConfig))
    with_system = prompts.manifest.system_text_is_in_question
    suspects = [_output_row(finding, reader, with_system) for finding in worst.values()]
    return Audit(count + len(unreadable), unreadable + suspects)


def _read_entries(prompts: Prompts, config: Config) -> tuple[list[Entry], AnswerType]:
    """Return the entries and their answer type, which is guessed if the config says text."""
    kind = ANSWER_TYPES[config.answers.type]
    conversations = prompts.main_conversations if kind.is_constrained else prompts.conversations
    questions = [
        (split, question)
        for split in SPLITS
        for conversation in conversations(split)
        for question in final_questions(conversation)
    ]
    settings = config.answers
    if not kind.is_constrained:
        kind = guess_answer_type([question for _, question in questions])
        settings = kind.guessed_config(question for _, question in questions)
    answer_type, _ = kind.from_data(prompts, settings)
    with_system = prompts.manifest.system_text_is_in_question
    entries = []
    for split, question in questions:
        write_out_blanks(question.conversation, answer_type, prompts.manifest.needs_answers)
        prompt = text_to_compare(question, with_system)
        entries.append(Entry(question, split, prompt, answer_type.normalize(question.reference)))
    return entries, answer_type


def _run_checks(
    entries: Sequence[Entry], answer_type: AnswerType, config: Config
) -> Iterator[Finding]:
    if objective_of(config).needs_answers:
        # A record cannot break a rule that was only inferred from the data.
        yield from find_broken_answers(entries, answer_type.without_inferred_rules(config.answers))
    entries = [entry for entry in entries if entry.prompt.strip()]
    yield from find_near_duplicate_prompts(entries)
    answered = [entry for entry in entries if entry.answer and not entry.question.is_raw_text]
    if not answered:
        return
    yield from find_conflicts(answered, answer_type.is_constrained)
    for check in _CHECKS_BY_ANSWER_TYPE.get(answer_type.name, _DEFAULT_CHECKS):
        yield from check(answered)


def _output_row(finding: Finding, reader: CorrectionReader, with_system: bool) -> Row:
    """Return the record with its finding, as a row that `data.corrections` can read."""
    # The suggestion is what the cell should hold, so it loses the text of `prompt.output`.
    readings = parse_cells(finding.suggestion, reader.patterns.output or "")
    suggestion = " ".join(readings[0].values()) if readings else finding.suggestion
    question = finding.entry.question
    reason = finding.reason
    if corrected_by := question.answer.corrected_by:
        reason += f" The answer that counts is {finding.entry.answer!r:.200}, from {corrected_by}."
    cells = (question.origin, finding.entry.split, finding.kind, suggestion, reason)
    added = dict(zip(AUDIT_COLUMNS, cells, strict=True))
    added[SOURCE_ANSWER_COLUMN] = reader.own_answer(question.record)
    names = {normalise_column(name): name for name in question.record}
    if not reader.is_answer_column(names.get(ANSWER_COLUMN, ANSWER_COLUMN), question.record):
        added[ANSWER_COLUMN] = ""
    return with_cells(question.record, reader.added_prompt(question, with_system) | added)
