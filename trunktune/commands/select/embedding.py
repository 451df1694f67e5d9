"""Place questions in a space in which similar ones lie close, by their words and by a model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from trunktune.answers.decoding import Reply
from trunktune.contenders.model import Model
from trunktune.contenders.training_examples import text_vectorizer
from trunktune.data.questions import Question
from trunktune.runtime.progress import progress
from trunktune.tree.decoding import TRACED_STEPS, TRACED_TOKENS, Trace

WORD_DIMENSIONS = 128
STATE_DIMENSIONS = 64
MIN_STATE_VARIANCE = 1e-9


@dataclass(frozen=True)
class ModelView:
    """What a model makes of some questions. A `state` is a summary of its hidden states.

    `replies` is None for free text, of which only the start was written.
    """

    doubt: np.ndarray
    states: np.ndarray
    replies: list[Reply] | None


@dataclass
class _FreeGuide:
    """Allows every token, and records their log-probabilities."""

    logprob: float = 0.0
    tokens: int = 0

    def allow(self, mask: NDArray[np.bool_]) -> None:
        mask[:] = True

    def follow(self, token: int, logprob: float) -> Sequence[int]:
        self.logprob += logprob
        self.tokens += 1
        return ()


def ask_model(model: Model, questions: Sequence[Question]) -> ModelView:
    """Return the view, in which `doubt` runs from 0 to 1. It needs no calibration."""
    replies = None
    if model.answer_type.has_confidence:
        raw_replies, traces = model.uncalibrated_reply(questions, model.token_limit, "the model")
        replies = list(map(model.calibrated, raw_replies, traces))
        probabilities = [reply.confidence or 0.0 for reply in replies]
    else:
        guides = [_FreeGuide() for _ in questions]
        traces = [Trace() for _ in questions]
        prompts = list(map(model.prompt_for, questions))
        with progress("Answers of the model", len(prompts)) as advance:
            model.generate_ids(prompts, TRACED_STEPS, advance, guides, traces)
        probabilities = [math.exp(guide.logprob / max(guide.tokens, 1)) for guide in guides]
    states = np.stack([np.resize(trace.total, TRACED_TOKENS) for trace in traces])
    return ModelView(1 - np.array(probabilities), states, replies)


def embed(texts: Sequence[str], states: np.ndarray | None, seed: int) -> np.ndarray:
    """Return a row of unit length for each text, in which words and states count equally."""
    features = normalize(text_vectorizer().fit_transform(texts))
    dimensions = min(WORD_DIMENSIONS, *features.shape)
    directions, scales, _ = randomized_svd(features, dimensions, n_iter=2, random_state=seed)
    parts = [normalize(directions * scales)]
    if states is not None and len(states) > 1:
        parts.append(normalize(_whitened(states, seed)))
    return np.asarray(normalize(np.hstack(parts)), np.float32)


def _whitened(states: np.ndarray, seed: int) -> np.ndarray:
    """Give the states' main directions equal weight, as otherwise a few would decide alone."""
    states = normalize(states - states.mean(axis=1, keepdims=True))
    # With as many directions as points, all points would be equally far apart.
    dimensions = min(STATE_DIMENSIONS, math.ceil(len(states) / 10))
    with np.errstate(invalid="ignore"):  # Identical states have no variance to divide.
        pca = PCA(dimensions, random_state=seed).fit(states)
    return np.asarray(pca.transform(states) / np.sqrt(pca.explained_variance_ + MIN_STATE_VARIANCE))
