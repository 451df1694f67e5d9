"""Metrics as statistics per item that add up, so that any sample of items can be scored."""

import importlib.util
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import regex

from trunktune.errors import UserError, suggestion
from trunktune.evaluation.gleu import gleu_score, gleu_statistics
from trunktune.evaluation.names import is_function
from trunktune.evaluation.structured import field_f1, fields_of


@dataclass(frozen=True)
class Scored:
    prediction: str
    references: Sequence[str]
    source: str = ""
    record: dict[str, Any] = field(default_factory=dict)
    origin: str = ""
    history: Sequence[Mapping[str, Any]] = ()


def statistics(name: str, items: Sequence[Scored]) -> np.ndarray:
    """One row per item. A metric that is a mean has the row (value, weight)."""
    if name == "gleu":
        columns = zip(*((i.prediction, i.references, i.source) for i in items), strict=True)
        return gleu_statistics(*columns)
    if name in ("bleu", "chrf"):
        extract = _sacrebleu(name)._extract_corpus_statistics
        return np.array([extract([i.prediction], [[r] for r in i.references])[0] for i in items])
    if name.startswith("json_"):
        return _json_statistics(name, items)
    value = _users_metric(name) if is_function(name) else _best_of_references(name)
    return np.array([[value(item), 1] for item in items], float)


def score(name: str, totals: np.ndarray) -> float:
    """The score of the items whose statistics add up to `totals`."""
    if name == "gleu":
        return gleu_score(totals)
    if name in ("bleu", "chrf"):
        result = _sacrebleu(name)._compute_score_from_stats(totals.astype(int).tolist())
        return min(result.score / 100, 1.0)
    return float(totals[0] / totals[1]) if totals[1] else 0.0


def item_score(name: str, row: np.ndarray) -> float:
    """For showing and ranking one item. Smoothed, or a short sentence would always score 0."""
    if name == "bleu":
        return score(name, row + (np.arange(len(row)) >= 2) * (row[2] > 0))
    return score(name, row + 1 if name == "gleu" and row.any() else row)


@cache
def _sacrebleu(name: str) -> Any:
    from sacrebleu import BLEU, CHRF

    return BLEU() if name == "bleu" else CHRF()


class _AnyScript:
    """ROUGE's own words for Latin text. Scripts without spaces count a character as a word."""

    _UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
    _WORD = regex.compile(
        rf"[{_UNSPACED}]\p{{M}}*|[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]+", regex.V1
    )

    def tokenize(self, text: str) -> list[str]:
        return self._WORD.findall(text.lower())


def _best_of_references(name: str) -> Callable[[Scored], float]:
    if name == "exact_match":
        return lambda item: item.prediction.strip() in map(str.strip, item.references)
    from rouge_score.rouge_scorer import RougeScorer

    scorer = RougeScorer([name], tokenizer=_AnyScript())
    return lambda item: scorer.score_multi(item.references, item.prediction)[name].fmeasure


def _json_statistics(name: str, items: Sequence[Scored]) -> np.ndarray:
    """Items whose references are prose, as most turns of a chat with tools are, have no weight."""
    rows = []
    for item in items:
        found = fields_of(item.prediction)
        expected = list(filter(None, map(fields_of, item.references)))
        if name == "json_valid" or found is None:
            value = float(found is not None)
        elif name == "json_match":
            value = float(found in expected)
        else:
            value = max((field_f1(found, fields) for fields in expected), default=0.0)
        rows.append((value, bool(expected)))
    values, weights = np.array(rows, float).T
    weights = weights if weights.any() else np.ones_like(weights)
    return np.stack([values * weights, weights], axis=1)


@cache
def load_function(name: str) -> Callable[..., Any]:
    """The function that `file.py:function` names."""
    file, _, function = name.rpartition(":")
    spec = importlib.util.spec_from_file_location(Path(file).stem, file)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise UserError(f"Cannot load {file}: {type(error).__name__}: {error}") from None
    if not callable(getattr(module, function, None)):
        known = [key for key, value in vars(module).items() if callable(value)]
        raise UserError(f"{file} has no function '{function}'. {suggestion(function, known)}")
    return getattr(module, function)


def _users_metric(name: str) -> Callable[[Scored], float]:
    def value(item: Scored) -> float:
        try:
            result = float(load_function(name)(item.prediction, list(item.references), item.record))
        except Exception as error:
            raise UserError(
                f"{name} failed on {item.origin}: {type(error).__name__}: {error}. "
                "It takes (prediction, references, record) and returns a number."
            ) from None
        if not math.isfinite(result):
            raise UserError(f"{name} returned {result} for {item.origin}. Return a finite number.")
        return result

    return value
