"""The `tfidf` rival is the baseline that a team would build in an afternoon with scikit-learn."""

import time
import warnings
from collections.abc import Sequence
from functools import cached_property

from sklearn.svm import LinearSVC

from trunktune.answers import answer_type_for
from trunktune.answers.decoding import Reply
from trunktune.answers.label_sets import format_labels
from trunktune.contenders.completer import Completer
from trunktune.contenders.multilabel_classifier import (
    MultilabelClassifier,
    best_multilabel_classifier,
)
from trunktune.contenders.text_classifier import CentroidClassifier, Classifier, svms_that_fit
from trunktune.contenders.training_examples import TrainingExamples
from trunktune.data.questions import Item

MAX_LABELS = 2000
MIN_EXAMPLES_PER_LABEL = 3
PENALTIES = (1.0, 3.0, 0.3)
"""The SVM's values of C. The first wins unless another is better on validation data."""


class TfidfCompleter(Completer):
    """Classify if the answers repeat, and otherwise copy the nearest example's answer."""

    def __init__(self, title: str, examples: TrainingExamples) -> None:
        self.title = title
        self._examples = examples
        self._answers = [self.reference(question) for question in examples.training]
        max_labels = min(len(self._answers) / MIN_EXAMPLES_PER_LABEL, MAX_LABELS)
        self._has_labels = 1 < len(set(self._answers)) <= max_labels
        if self._has_labels:
            self.description = "a linear classifier on the words and letters of the question"
        else:
            self.description = "the answer to the most similar training question"

    def complete(self, items: Sequence[Item], max_new_tokens: int | None) -> list[Reply]:
        questions = [item.first for item in items]
        # Both properties fit a model on first use, which must not count as time spent answering.
        classifier = self._classifier if self._has_labels else None
        _ = self._examples.training_features
        start = time.perf_counter()
        if classifier is None:
            neighbours = self._examples.nearest(questions, 1)
            texts = [self.reference(nearest) for (nearest,) in neighbours]
        else:
            texts = classifier.predict(self._examples.features(questions)).tolist()
        seconds_per_item = (time.perf_counter() - start) / len(items)
        return [Reply(text, seconds=seconds_per_item) for text in texts]

    @cached_property
    def _classifier(self) -> Classifier:
        if not svms_that_fit(self._examples.training_features, self._answers):
            return CentroidClassifier().fit(self._examples.training_features, self._answers)
        validation = self._examples.load_split("validation")
        if not validation:
            return self._fit_classifier(PENALTIES[0])
        features = self._examples.features(validation)
        references = [self.reference(question) for question in validation]
        classifiers = (self._fit_classifier(penalty) for penalty in PENALTIES)
        return max(classifiers, key=lambda classifier: classifier.score(features, references))

    def _fit_classifier(self, penalty: float) -> LinearSVC:
        with warnings.catch_warnings(action="ignore"):
            classifier = LinearSVC(C=penalty, random_state=0, tol=1e-3)
            return classifier.fit(self._examples.training_features, self._answers)


class MultilabelTfidfCompleter(Completer):
    """Give each label whose own classifier says that it applies."""

    description = "a linear classifier for each label, on the words and letters of the question"

    def __init__(self, title: str, examples: TrainingExamples) -> None:
        self.title = title
        self._examples = examples

    def complete(self, items: Sequence[Item], max_new_tokens: int | None) -> list[Reply]:
        classifier = self._classifier  # Fitting it must not count as time spent answering.
        start = time.perf_counter()
        sets = classifier.predict(self._examples.features([item.first for item in items]))
        seconds_per_item = (time.perf_counter() - start) / len(items)
        return [Reply(format_labels(labels), seconds=seconds_per_item) for labels in sets]

    @cached_property
    def _classifier(self) -> MultilabelClassifier:
        examples = self._examples
        validation = examples.load_split("validation")
        # The earlier answers of a chat are as the data wrote them, and may be separated text.
        labels_of = answer_type_for(examples.history.manifest.form).output_value
        return best_multilabel_classifier(
            examples.training_features,
            [labels_of(question.reference) for question in examples.training],
            examples.features(validation) if validation else None,
            [labels_of(question.reference) for question in validation],
        )
