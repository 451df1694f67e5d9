"""Find the constant baseline: for each metric, the best way to answer without the question."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, islice

import numpy as np

from trunktune.answers import answer_type_for
from trunktune.config import PatternConfig
from trunktune.contenders.completer import Completer
from trunktune.contenders.constant import ConstantCompleter
from trunktune.data.boilerplate import PromptBoilerplate
from trunktune.data.cells import BadRecord, as_text, get_cell
from trunktune.data.patterns import columns_of
from trunktune.data.prompt_conversion import PromptFormatConverter
from trunktune.data.prompts import Prompts
from trunktune.data.questions import Item, Question, answers_are_edits, scored_questions
from trunktune.data.similarity import most_repeated
from trunktune.errors import UserError
from trunktune.evaluation.evaluator import AnsweredItems, Evaluator, Scores
from trunktune.evaluation.intervals import paired_interval
from trunktune.evaluation.items import gather_items
from trunktune.evaluation.predictions import Predictions
from trunktune.evaluation.verdict import DOMINANT_SHARE
from trunktune.metrics.json_fields import typical_object
from trunktune.metrics.metric import Metric

MAX_ANSWERS_COUNTED = 20_000
MAX_ANSWERS_TRIED = 10
MIN_ANSWERS_TRIED = 3
SAMPLE_SIZE = 200
MAX_CHARACTERS_SHOWN = 60
MIN_REPEATS_FOR_DRIFT = 5


@dataclass(frozen=True)
class Baseline:
    """A way to answer: with `shuffled` answers, with one `text`, or else with the input unchanged.

    `shuffled` has the candidate's answers to the test items, in random order. The input is the
    record's `column`, or else the prompt without the words that all prompts share.
    """

    text: str | None = None
    column: str | None = None
    shuffled: tuple[str, ...] = ()

    @property
    def description(self) -> str:
        if self.shuffled:
            return "guessing, with the model's own answers in random order"
        if self.text is None:
            return "repeating the input"
        shown = " ".join(self.text.split())
        if len(shown) > MAX_CHARACTERS_SHOWN:
            shown = shown[:MAX_CHARACTERS_SHOWN] + "…"
        return f'always answering "{shown}"' if self.text else "always answering nothing"


@dataclass(frozen=True)
class _Trial:
    baseline: Baseline
    metric: Metric
    answered: AnsweredItems
    scores: Scores

    @property
    def description(self) -> str:
        if self.metric.compares_calls and self.baseline == _NO_CALL:
            return "never calling a tool"
        return self.metric.constant_baseline or self.baseline.description

    @property
    def merit(self) -> float:
        """The score, with a sign that makes higher better."""
        score = self.metric.total(self.scores.rows.sum(axis=0))
        return -score if self.metric.lower_is_better else score


_NO_CALL = Baseline("")
_LAST_RESORT = Baseline("None.")  # A user's metric may fail on an empty answer.


class ConstantSearch:
    """The search learns from the splits of `history`, because `prompts` may be all test data."""

    def __init__(
        self, evaluator: Evaluator, candidate: Completer, prompts: Prompts, history: Prompts
    ) -> None:
        self.evaluator = evaluator
        self.settings = evaluator.settings
        self.candidate = candidate
        self.history = history
        self.patterns = prompts.manifest.patterns
        self._to_today = PromptFormatConverter(
            history.manifest.patterns, self.patterns, self.settings.renamed
        )
        self._unchanged = PromptFormatConverter(self.patterns, self.patterns)
        # What is mixed into training says nothing about a test split that it has no part in.
        is_mixed = prompts.manifest.mixed_in.get("test")
        self._conversations = history.conversations if is_mixed else history.main_conversations
        self._is_split_by_time = prompts.manifest.has_times
        self._last_error = ""

    def evaluate(self, candidate_answers: Sequence[str]) -> Predictions:
        found = (self._best_trial(metric, candidate_answers) for metric in self.evaluator.metrics)
        best = {trial.metric.name: trial for trial in found if trial}
        if not best:
            reason = f"The metrics fail on every constant answer. {self._last_error}"
            return Predictions.empty(title=ConstantCompleter.title, obstacle=reason)
        # One trial's answers become the predictions, and a judge reads those.
        stored = max(
            best.values(), key=lambda trial: (trial.metric.is_pairwise, trial.metric.needs_answers)
        )
        scores = {name: trial.scores for name, trial in best.items()}
        choices = {name: trial.description for name, trial in best.items()}
        results = self.evaluator.store(stored.answered, scores).results()
        others = {
            name: trial.answered.attempts
            for name, trial in best.items()
            if trial.metric.needs_answers and trial.baseline != stored.baseline
        }
        rows = []
        for index, row in enumerate(results.rows):
            texts = {name: attempts[index].prediction for name, attempts in others.items()}
            rows.append(replace(row, predictions_by_metric=texts))
        manifest = results.manifest.model_copy(update={"choices": choices})
        return Predictions.write(rows, results.statistics, manifest)

    def _best_trial(self, metric: Metric, candidate_answers: Sequence[str]) -> _Trial | None:
        test_items = self.evaluator.items
        try_on_test = partial(self._trials, metric, test_items, self._to_today)
        if not metric.needs_answers:
            return next(try_on_test([Baseline("")]), None)
        trials = list(islice(try_on_test(self._ranked_baselines(metric)), 1))
        if not trials:  # Where no choice can be made beforehand, the candidate must beat them all.
            trials = list(try_on_test(self._baselines)) or list(try_on_test([_LAST_RESORT]))
        after_drift = self._trial_after_drift(metric, trials)
        if after_drift:
            trials.append(after_drift)
        if metric.is_pairwise or self._test_answers:
            # Without this, a model that ignores the question would pass on any test set that
            # happens to favour its one answer.
            text, count = most_repeated(candidate_answers)
            if count >= DOMINANT_SHARE * len(candidate_answers):
                dominant = list(self._trials(metric, test_items, self._unchanged, [Baseline(text)]))
                # Until the judge is asked, all its trials tie, and so the first one is taken.
                trials = dominant + trials if metric.is_pairwise else trials + dominant
        if metric.compares_calls:  # It comes first, and so wins a tie with any other text.
            trials = [*try_on_test([_NO_CALL]), *trials]
        if metric.rewards_random_guessing or after_drift:
            order = np.random.default_rng(self.settings.seed).permutation(len(candidate_answers))
            shuffled = tuple(candidate_answers[index] for index in order)
            trials += try_on_test([Baseline(shuffled=shuffled)])
        return max(trials, key=lambda trial: trial.merit, default=None)

    @cached_property
    def _test_answers(self) -> Counter[str]:
        items = self.evaluator.items
        return Counter(self.candidate.reference(item.first) for item in items if item.answered)

    def _trial_after_drift(self, metric: Metric, chosen: Sequence[_Trial]) -> _Trial | None:
        """Return the trial of the commonest test answer, if other data is a poor guide to the test.

        That is assumed of older records. Otherwise the answer must beat the chosen ones
        significantly, since the best of many answers on the test items is flattered by chance.
        """
        if metric.is_pairwise or not self._test_answers:
            return None
        ((commonest, count),) = self._test_answers.most_common(1)
        if not self._is_split_by_time and count < MIN_REPEATS_FOR_DRIFT:
            return None
        items = self.evaluator.items
        trial = next(self._trials(metric, items, self._unchanged, [Baseline(commonest)]), None)
        best = max(chosen, key=lambda each: each.merit, default=None)
        if self._is_split_by_time or not trial or not best:
            return trial
        if trial.merit <= best.merit:
            return None
        groups = [item.first.conversation.group for item in items]
        rows = trial.scores.rows, best.scores.rows
        low, high = paired_interval(metric, *rows, groups, self.settings.seed)
        return trial if low > 0 or high < 0 else None

    def _ranked_baselines(self, metric: Metric) -> list[Baseline]:
        """Rank on validation data, or else on training data. A tie goes to the commoner answer."""
        if len(self._baselines) < 2:
            return []
        data = self.history.manifest
        unchanged = PromptFormatConverter(data.patterns, data.patterns)
        for split in ("validation", "train"):
            conversations = islice(self._conversations(split), MAX_ANSWERS_COUNTED)
            sample = gather_items(
                conversations,
                SAMPLE_SIZE,
                self.settings.seed,
                data.needs_answers,
                data.identity,
                turns=self.evaluator.turns,
            )
            if items := [item for item in sample if metric.applies_to(item)]:
                trials = self._trials(metric, items, unchanged, self._baselines)
                if ranked := sorted(trials, key=lambda trial: -trial.merit):
                    return [trial.baseline for trial in ranked]
        return []

    def _trials(
        self,
        metric: Metric,
        items: Sequence[Item],
        converter: PromptFormatConverter,
        baselines: Sequence[Baseline],
    ) -> Iterator[_Trial]:
        """Score each baseline on the items, and skip those on which the metric fails."""
        for baseline in baselines:
            write = self._writer(baseline, converter)
            completer = ConstantCompleter(
                write, self.candidate, self._training_questions, converter, self.settings.seed
            )
            try:
                answered = self.evaluator.ask(completer, items)
                yield _Trial(baseline, metric, answered, self.evaluator.score(answered, metric))
            except UserError as error:
                self._last_error = str(error)

    def _writer(
        self, baseline: Baseline, converter: PromptFormatConverter
    ) -> Callable[[Question], str]:
        if baseline.shuffled:
            question_ids = (id(item.first) for item in self.evaluator.items)
            answers = dict(zip(question_ids, baseline.shuffled, strict=True))
            return lambda question: answers[id(question)]
        if baseline.text is not None:
            text = converter.convert_answer(baseline.text) if baseline.text else ""
            return lambda question: text
        as_answer = PromptFormatConverter(PatternConfig(), converter.current).convert_answer
        return lambda question: as_answer(
            self._input_of(baseline.column, question), question.answer.cells is not None
        )

    def _input_of(self, column: str | None, question: Question) -> str:
        if column:
            for name in (column, self.settings.renamed.get(column, column)):
                with suppress(BadRecord):
                    return as_text(get_cell(question.record, name))
        return (self.history.manifest.frame or PromptBoilerplate()).strip_from(question.bare_text)

    @cached_property
    def _baselines(self) -> list[Baseline]:
        """The commonest training answers and, if the task is to edit its input, that input."""
        questions = (
            question
            for question in self._training_questions()
            if not question.is_raw_text and not question.answer.is_empty
        )
        sample = list(islice(questions, SAMPLE_SIZE))
        counted = chain(sample, islice(questions, MAX_ANSWERS_COUNTED))
        counts = Counter(map(self.candidate.reference, counted))
        commonest = [
            text
            for rank, (text, count) in enumerate(counts.most_common(MAX_ANSWERS_TRIED))
            if count > 1 or rank < MIN_ANSWERS_TRIED
        ]
        # An object of the commonest values, such as all null, may not occur in the data.
        typical = typical_object(list(counts.elements())) or ""
        of_its_type = answer_type_for(self.history.manifest.form).constant_answers()
        texts = dict.fromkeys([*commonest, *of_its_type, typical, ""])
        baselines = [Baseline(text) for text in texts]
        if self.settings.source_column:
            return [*baselines, Baseline(column=self.settings.source_column)]
        # In the Alpaca format, the text to edit is in `input`, after an instruction.
        for column in columns_of(self.history.manifest.patterns.input) or ("input", None):
            if answers_are_edits(sample, partial(self._input_of, column)):
                baselines.append(Baseline(column=column))
        return baselines

    def _training_questions(self) -> Iterator[Question]:
        for conversation in self._conversations("train"):
            yield from scored_questions(conversation, self.evaluator.turns)
