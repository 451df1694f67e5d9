"""Ask one contender the test items, and score its answers."""

import hashlib
import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from trunktune.answers.answer_type import task_questions
from trunktune.answers.decoding import Reply
from trunktune.config import EvaluationSettings
from trunktune.contenders.completer import Completer, comparable_text
from trunktune.data.answer_form import AnswerForm
from trunktune.data.dates import week_of
from trunktune.data.prompts import Prompts
from trunktune.data.questions import Item, Question
from trunktune.errors import UserError
from trunktune.evaluation.items import (
    counting_unit,
    independent_groups,
    load_items,
    one_for_each_question,
    sample_items,
    turns_to_score,
)
from trunktune.evaluation.labelling import Labelling
from trunktune.evaluation.logged_answers import logged_answers
from trunktune.evaluation.predictions import Cost, Prediction, Predictions, PredictionsManifest
from trunktune.metrics import metric_named
from trunktune.metrics.likelihood import Loss
from trunktune.metrics.metric import Attempt, Evidence, Metric, has_weight, read_source
from trunktune.metrics.rewarder import Rewarder
from trunktune.metrics.tool_calls import call_outcome
from trunktune.models.hardware import choose_device, device_or_cpu

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class AnsweredItems:
    """A completer's answers to some items, before any metric has read them."""

    completer: Completer
    items: Sequence[Item]
    replies: Sequence[Reply]
    attempts: Sequence[Attempt]
    respelt: int
    """The number of answers that had to be put into the spelling of the references."""


@dataclass(frozen=True)
class Scores:
    """One metric's statistics. A row is zero if the metric does not apply, or is `left_out`."""

    rows: np.ndarray
    left_out: np.ndarray
    """For each item, whether the metric applies but the contender could not be asked."""


class Evaluator:
    """Scores every contender on the same items and metrics.

    If the two do not suit each other, making an evaluator fails, before any weights load. `form`
    replaces that of the data. In a suite, records that share a prompt remain separate items.
    """

    def __init__(
        self,
        prompts: Prompts,
        settings: EvaluationSettings,
        split: str = "test",
        form: AnswerForm | None = None,
        is_suite: bool = False,
    ) -> None:
        self.settings = settings
        self.turns = turns_to_score(prompts, split, settings.turns)
        all_items = load_items(prompts, split, None, settings.seed, self.turns)
        if is_suite:
            all_items = one_for_each_question(all_items)
        self.items = sample_items(all_items, settings.max_examples, settings.seed)
        # Raw text has no prompt to answer, so it counts towards the loss alone.
        asked = [item for item in self.items if not item.first.is_raw_text]
        self.metrics = [metric_named(name) for name in settings.metrics] if asked else [Loss()]
        self._split = split
        self._split_size = len(all_items)
        self._data = prompts.manifest
        training = task_questions(prompts, "train")
        self._labelling = Labelling(form or prompts.manifest.form, all_items, training)
        # A suite's few cases do not show which labels there are.
        self._knows_all_labels = not is_suite or self._labelling.form is not None
        self._has_tools = any(
            item.first.calls or item.first.conversation.tools for item in all_items
        )
        self._rewarder = None
        if not self.items:
            return
        for metric in self.metrics:
            if not any(map(metric.applies_to, self.items)):
                raise UserError(
                    f"The metric {metric.name} needs {metric.required_data}, and the {split} data "
                    "has none. Add them, or remove the metric."
                )
            if metric.compares_calls and not is_suite:
                self._check_calls_are_due(metric)
        read_source(self.items[0].first, settings.source_column)  # Raises if the column is missing.
        if settings.rewards:
            device = choose_device(device_or_cpu(settings.device))
            self._rewarder = Rewarder(settings.rewards, device)
            self._rewarder.check_references((item.answered or item.questions)[0] for item in asked)

    def _check_calls_are_due(self, metric: Metric) -> None:
        if not self._has_tools:
            raise UserError(
                f"The metric {metric.name} needs chats with tools, and the {self._split} data has "
                "none. Add them, or remove the metric."
            )
        if not any(question.calls for item in self.items for question in item.questions):
            remedy = "Set evaluation.turns: all" if self.turns == "last" else "Add some that do"
            logger.warning(
                f"None of the {self._split} items calls a tool, so no model can beat the constant "
                f"baseline in {metric.name}. {remedy}."
            )

    def evaluate(self, completer: Completer, may_know_other_labels: bool = False) -> Predictions:
        """A completer that `may_know_other_labels` must answer, even if no metric reads answers."""
        if not self.items:
            return Predictions.empty()
        logger.info(f"Evaluating {completer.title} on {len(self.items):,} {self._split} items.")
        answered = self.ask(
            completer, self.items, may_know_other_labels and self._labelling.are_labels
        )
        scores = {metric.name: self.score(answered, metric) for metric in self.metrics}
        return self.store(answered, scores)

    def ask(
        self, completer: Completer, items: Sequence[Item], must_answer: bool = False
    ) -> AnsweredItems:
        replies = [Reply("", "not_asked")] * len(items)
        respelt = 0
        if must_answer or any(metric.needs_answers for metric in self.metrics):
            asked = {index: item for index, item in enumerate(items) if not item.first.is_raw_text}
            answers = completer.complete(list(asked.values()), self.settings.max_new_tokens)
            for index, reply in zip(asked, answers, strict=True):
                # No contender should win or lose by a label's spelling, by spacing in JSON, or by
                # its notation for tool calls.
                text = comparable_text(reply, items[index])
                if reply.ending != "unanswerable":  # Its blank text would become the empty set.
                    text = self._labelling.normalize(text)
                replies[index] = replace(reply, text=text)
                respelt += replies[index].text != reply.text
        column = self.settings.source_column
        attempts = []
        for item, reply in zip(items, replies, strict=True):
            texts = [self._reference(completer, question) for question in item.answered]
            references = self._labelling.references(texts)
            attempt = Attempt.from_question(
                item.first, reply.text, references, column, reply.reasoning
            )
            attempts.append(
                replace(attempt, calls=reply.calls, has_malformed_call=reply.has_malformed_call)
            )
        return AnsweredItems(completer, items, replies, attempts, respelt)

    def _reference(self, completer: Completer, question: Question) -> str:
        """Only the final answers of the data were put into the spelling of its labels or schema."""
        text = completer.reference(question)
        return text if question.answer.final else self._labelling.normalize(text)

    def score(self, answered: AnsweredItems, metric: Metric) -> Scores:
        applies = np.array([metric.applies_to(item) for item in answered.items], bool)
        unanswered = np.array([reply.ending == "unanswerable" for reply in answered.replies], bool)
        scored = np.flatnonzero(applies & ~unanswered if metric.needs_answers else applies).tolist()
        evidence = Evidence(
            answered.completer,
            [answered.items[index] for index in scored],
            [answered.attempts[index] for index in scored],
            self._rewarder.rewards if self._rewarder else None,
            self._labelling.form.labels if self._labelling.form else (),
        )
        measured = metric.measure(evidence) if scored else np.zeros((0, 2))
        rows = np.zeros((len(answered.items), *measured.shape[1:]), measured.dtype)
        rows[scored] = measured
        is_missing = unanswered if metric.needs_answers else ~has_weight(rows)
        return Scores(rows, applies & is_missing)

    def store(self, answered: AnsweredItems, scores: Mapping[str, Scores]) -> Predictions:
        completer = answered.completer
        replies = answered.replies
        totals = _totals(scores)
        rows = self._prediction_rows(answered, scores)
        mismatch = self._labelling.mismatch(answered.items, replies)
        manifest = PredictionsManifest(
            items=len(answered.items),
            metrics=list(scores),
            scores=totals,
            endings=Counter(reply.ending for reply in replies),
            vocabulary=completer.vocabulary,
            cost=Cost(
                seconds=_mean_of_known(reply.seconds for reply in replies),
                prompt_tokens=_mean_of_known(reply.prompt_tokens for reply in replies),
                answer_tokens=_mean_of_known(reply.tokens for reply in replies),
            ),
            description=completer.description,
            unit=counting_unit(answered.items),
            all_items=self._split_size,
            is_held_out=self._data.test_is_held_out,
            conflicts=sum(map(self._labelling.has_conflict, answered.items)),
            logged=logged_answers(answered.items),
            mismatch=mismatch if self._knows_all_labels else None,
            spells_labels_otherwise=self._labelling.are_labels and 2 * answered.respelt > len(rows),
            title=completer.title,
            # Read last, as any of the calls above may find an item that the completer cannot take.
            obstacle=completer.unsupported_reason,
        )
        statistics = {name: of_metric.rows for name, of_metric in scores.items()}
        return Predictions.write(rows, statistics, manifest)

    def _prediction_rows(
        self, answered: AnsweredItems, scores: Mapping[str, Scores]
    ) -> list[Prediction]:
        items = answered.items
        seen = answered.completer.trained_on([item.first for item in items])
        groups = independent_groups(items, self._data.identity)
        targets = [""] * len(items)
        if any(metric.counts_tokens for metric in self.metrics):
            targets = answered.completer.targets(items)
        rows = []
        for index, item in enumerate(items):
            reply = answered.replies[index]
            attempt = answered.attempts[index]
            target = targets[index]
            turn = item.first.earlier_turn
            has_outcome = (
                self._has_tools and item.answered and reply.ending in ("stop", "token_limit")
            )
            rows.append(
                Prediction(
                    origin=f"{attempt.origin}, answer {turn}" if turn else attempt.origin,
                    prompt=item.first.text,
                    prediction=attempt.prediction,
                    references=attempt.references,
                    ending=reply.ending,
                    scores={name: _item_score(name, scores[name].rows[index]) for name in scores},
                    group=groups[index],
                    prompt_hash=item.prompt_hash,
                    seen_in_training=seen[index],
                    left_out=[name for name in scores if scores[name].left_out[index]],
                    cramped=reply.lacked_room,
                    confidence=reply.confidence,
                    field_confidence=reply.field_confidence,
                    prompt_tokens=reply.prompt_tokens,
                    answer_tokens=reply.tokens,
                    target=hashlib.sha256(target.encode()).hexdigest()[:16] if target else "",
                    call_outcome=call_outcome(attempt, item).value if has_outcome else "",
                    is_call_due=any(question.calls for question in item.questions),
                    week=_last_week(item),
                )
            )
        return rows


def _last_week(item: Item) -> str:
    times = [time for question in item.questions if (time := question.conversation.time)]
    return week_of(max(times)).isoformat() if times else ""


def _totals(scores: Mapping[str, Scores]) -> dict[str, float]:
    totals = {}
    for name, of_metric in scores.items():
        metric = metric_named(name)
        if of_metric.rows.any() and not metric.is_pairwise:
            totals[name] = metric.total(of_metric.rows.sum(axis=0))
            if not np.isfinite(totals[name]):
                raise UserError(f"The model's {name} is not finite. Lower training.learning_rate.")
    return totals


def _item_score(metric_name: str, row: np.ndarray) -> float | None:
    metric = metric_named(metric_name)
    return metric.item_score(row) if row.any() and not metric.is_pairwise else None


def _mean_of_known(values: Iterable[float]) -> float | None:
    """Return the mean of the values that are not zero, which stands for unknown."""
    known = [value for value in values if value]
    return float(np.mean(known)) if known else None
