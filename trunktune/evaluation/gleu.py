"""GLEU for grammar correction (Napoles et al.), which is not NLTK's metric of that name."""

import random
from collections import Counter
from collections.abc import Sequence

import numpy as np

TRIALS = 500
ORDERS = range(1, 5)


def gleu_statistics(
    hypotheses: Sequence[str], references: Sequence[Sequence[str]], sources: Sequence[str]
) -> np.ndarray:
    """(sentences, trials, 10): each sentence's counts against the reference that a trial draws."""
    draws = np.empty((len(hypotheses), TRIALS), int)
    for trial in range(TRIALS):
        generator = random.Random(101 * trial)
        draws[:, trial] = [generator.randint(0, len(choices) - 1) for choices in references]
    return np.stack(
        [
            np.array([_counts(hypothesis, reference, source) for reference in choices], np.int32)[
                drawn
            ]
            for hypothesis, choices, source, drawn in zip(
                hypotheses, references, sources, draws, strict=True
            )
        ]
    )


def gleu_score(totals: np.ndarray) -> float:
    usable = totals[(totals > 0).all(axis=1)]  # The other trials score 0.
    brevity = np.minimum(0, 1 - usable[:, 1] / usable[:, 0])
    precision = np.log(usable[:, 2::2] / usable[:, 3::2]).mean(axis=1)
    return float(np.exp(brevity + precision).sum() / len(totals))


def _counts(hypothesis: str, reference: str, source: str) -> list[int]:
    words = [text.split() for text in (hypothesis, reference, source)]
    counts = [len(words[0]), len(words[1])]
    for n in ORDERS:
        made, wanted, original = (
            Counter(tuple(text[i : i + n]) for i in range(len(text) - n + 1)) for text in words
        )
        unwanted = Counter({gram: count for gram, count in original.items() if gram not in wanted})
        counts += [max(0, (made & wanted).total() - (made & unwanted).total()), made.total()]
    return counts
