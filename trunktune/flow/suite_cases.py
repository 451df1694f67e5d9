"""Read the suites' cases and the slices' columns, so that their errors show before any training."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from trunktune.answers.label_sets import DEFAULT_SEPARATOR
from trunktune.answers.multilabel import MultilabelAnswers
from trunktune.answers.normalizing import normalize_cases
from trunktune.config import (
    Config,
    DataConfig,
    EvaluationSettings,
    PatternConfig,
    PersonalKind,
    SourceConfig,
    Turns,
)
from trunktune.contenders.column import read_column
from trunktune.data.answer_form import AnswerForm
from trunktune.data.leakage import PromptHashRule, hashes_of_questions
from trunktune.data.patterns import without_literal_text
from trunktune.data.prompts import Prompts, build_prompts
from trunktune.data.questions import Question, scored_questions
from trunktune.data.record_loading import load_records
from trunktune.errors import UserError
from trunktune.evaluation.items import load_items, one_for_each_question
from trunktune.evaluation.slices import slice_names
from trunktune.flow.derived import suites_of
from trunktune.metrics import metric_named
from trunktune.metrics.metric import Metric, read_source


def load_suites(config: Config) -> dict[str, Prompts]:
    patterns = config.prompt.only(PatternConfig)
    source_column = config.evaluation.source_column
    return {
        name: load_suite(
            name,
            suite.only(SourceConfig),
            str(suite.metric),
            patterns,
            source_column,
            suite.turns,
            config.answers.type,
            config.data.redact,
        )
        for name, suite in suites_of(config).items()
    }


def suite_hashes(suites: Iterable[Prompts], data: Prompts) -> set[str]:
    """Return the hashes by which the training on `data` recognises the suites' prompts."""
    rule = PromptHashRule.current(data.manifest.patterns.input, data.manifest.identity)
    return hashes_of_questions((case for suite in suites for case in _questions_of(suite)), rule)


def _questions_of(cases: Prompts) -> Iterator[Question]:
    for conversation in cases.conversations("test"):
        yield from scored_questions(conversation, cases.manifest.suite_turns)


def load_suite(
    name: str,
    source: SourceConfig,
    metric: str,
    patterns: PatternConfig,
    source_column: str | None,
    turns: Turns | None = None,
    answers_type: str = "text",
    redact: Sequence[PersonalKind] = (),
) -> Prompts:
    """A table gets the main data's prompt format. Any other data format is asked as it stands."""
    scoring_metric = metric_named(metric)
    try:
        cases = _read_cases(DataConfig(**dict(source), redact=list(redact)), patterns)
        manifest = cases.manifest.model_copy(update={"suite_turns": turns or "last"})
        cases = Prompts.seal(cases.path, manifest)
        as_scored = cases
        if answers_type == MultilabelAnswers.name and scoring_metric.needs_answers:
            # An empty cell is then an answer. Which labels there are is not known yet.
            any_labels = MultilabelAnswers(AnswerForm(label_separator=DEFAULT_SEPARATOR))
            as_scored = normalize_cases(cases, any_labels)
        _check_every_case_counts(as_scored, scoring_metric, source_column)
    except UserError as error:
        raise UserError(f"evaluation.suites.{name}: {error}") from None
    return cases


def _read_cases(data: DataConfig, patterns: PatternConfig) -> Prompts:
    # Read as for training, a case would be dropped if it is marked as a bad example.
    load = partial(load_records, data, test_only=True, needs_answers=False)
    try:
        records = load(without_literal_text(patterns))
    except UserError as table_error:
        try:
            records = load(PatternConfig())
        except UserError:
            raise table_error from None
    if sum(records.manifest.records.values()) > records.manifest.records["test"]:
        raise UserError("it has several splits. Name one file, or one split under `split`.")
    return build_prompts(records, patterns)


def _check_every_case_counts(cases: Prompts, metric: Metric, source_column: str | None) -> None:
    items = one_for_each_question(load_items(cases, "test", None, 0, cases.manifest.suite_turns))
    questions = sum(1 for _ in _questions_of(cases))
    unscored = questions - sum(map(metric.applies_to, items))
    if unscored or not items:
        raise UserError(
            f"{unscored:,} of its cases lack a question, or the {metric.required_data} that "
            f"{metric.name} needs. Every case must count, so fill them in or remove them."
        )
    for item in items:
        if item.first.answer.tool_calls:
            continue
        if problem := metric.reference_problem([question.reference for question in item.answered]):
            raise UserError(f"{item.first.origin}: {problem} Every case must count, so fix it.")
    if metric.needs_source:
        read_source(items[0].first, source_column)  # Raises if the column is missing.


def find_slices(
    prompts: Prompts, columns: list[str], settings: EvaluationSettings
) -> dict[str, list[str]]:
    """Return, for each column, the name of each test item's slice."""
    items = load_items(prompts, "test", settings.max_examples, settings.seed, settings.turns)
    return {name: slice_names(read_column(items, name, "evaluation.slice_by")) for name in columns}
