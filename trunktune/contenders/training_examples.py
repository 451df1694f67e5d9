"""Find the training examples that a rival may learn from, and those most similar to a question."""

import heapq
import logging
import random
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_union
from sklearn.preprocessing import normalize

from trunktune.config import Turns
from trunktune.data.prompts import Prompts
from trunktune.data.questions import Question, scored_questions
from trunktune.errors import UserError

logger = logging.getLogger(__name__)

MAX_EXAMPLES = 100_000
MAX_HISTORY_CHARACTERS = 4000
SEARCH_BATCH_SIZE = 128


def text_vectorizer() -> Any:
    """Character n-grams, added to those of words, cope with typos and scripts without spaces."""
    options = {"sublinear_tf": True, "dtype": np.float32, "max_features": 200_000}
    return make_union(
        TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\w+|\S", **options),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), **options),
    )


def history_text(question: Question, with_system: bool) -> str:
    """Return the end of the chat before an answer, without the config's prompt format."""
    conversation = question.conversation
    texts = []
    for index in conversation.history(question.index):
        message = conversation.messages[index]
        if with_system or message.role != "system":
            texts.append(message.cells or message.content)
    return "\n".join(texts)[-MAX_HISTORY_CHARACTERS:]


def text_to_compare(question: Question, with_system: bool) -> str:
    """Return the text by which near-duplicates are found. Raw text has no history, only itself."""
    return question.reference if question.is_raw_text else history_text(question, with_system)


class ExampleSearch:
    """Finds the examples that are most similar to a question."""

    def __init__(self, training: list[Question], with_system: bool) -> None:
        self.training = training
        self._with_system = with_system

    @property
    def training_features(self) -> Any:
        _, features = self._vectorizer_and_features
        return features

    def features(self, questions: Sequence[Question]) -> Any:
        """Return a sparse matrix with each question's TF-IDF vector, scaled to unit length."""
        vectorizer, _ = self._vectorizer_and_features
        return normalize(vectorizer.transform(self._texts(questions)))

    def nearest(self, questions: Sequence[Question], count: int) -> list[list[Question]]:
        """Return, for each question, `count` training examples with the most similar first."""
        neighbours = []
        for start in range(0, len(questions), SEARCH_BATCH_SIZE):
            features = self.features(questions[start : start + SEARCH_BATCH_SIZE])
            for similarities in (features @ self._transposed_features).toarray():
                indices = np.argsort(-similarities, kind="stable")[:count]
                neighbours.append([self.training[index] for index in indices])
        return neighbours

    @cached_property
    def _transposed_features(self) -> Any:
        return self.training_features.T.tocsr()

    @cached_property
    def _vectorizer_and_features(self) -> tuple[Any, Any]:
        vectorizer = text_vectorizer()
        features = vectorizer.fit_transform(self._texts(self.training))
        return vectorizer, normalize(features)

    def _texts(self, questions: Sequence[Question]) -> list[str]:
        return [history_text(question, self._with_system) for question in questions]


class TrainingExamples(ExampleSearch):
    """The answered questions of `history`, except the test prompts of `evaluated`."""

    def __init__(self, history: Prompts, evaluated: Prompts, turns: Turns = "last") -> None:
        manifest = history.manifest
        self.history = history
        self._turns = turns
        self._identity = manifest.identity
        self._test_hashes = {
            conversation.prompt_hashes(self._identity)[question.index]
            for conversation in evaluated.conversations("test")
            for question in scored_questions(conversation, turns)
        }
        super().__init__(self._load_training(), manifest.system_text_is_in_question)

    def _load_training(self) -> list[Question]:
        questions = self.load_split("train")
        if not questions:
            raise UserError(
                "A rival with `shots` or `tfidf` needs training examples that have answers, and "
                "the data has none. Add some, or remove the rival."
            )
        if len(questions) == MAX_EXAMPLES:
            logger.info(f"The rival uses a random sample of {MAX_EXAMPLES:,} training examples.")
        return questions

    def load_split(self, split: str) -> list[Question]:
        """Return a fixed random sample in the file's order, since a file may be sorted by label."""
        generator = random.Random(0)
        numbered = enumerate(self._usable_questions(split))
        sample = heapq.nsmallest(MAX_EXAMPLES, numbered, key=lambda _: generator.random())
        return [question for _, question in sorted(sample)]

    def _usable_questions(self, split: str) -> Iterator[Question]:
        with_system = self.history.manifest.system_text_is_in_question
        for conversation in self.history.task_conversations(split):
            hashes = conversation.prompt_hashes(self._identity)
            for question in scored_questions(conversation, self._turns):
                answer = question.answer
                has_answer = answer.trained and not answer.is_empty and not question.is_raw_text
                is_tested = hashes[question.index] in self._test_hashes
                if has_answer and not is_tested and not question.is_blank(with_system):
                    yield question
