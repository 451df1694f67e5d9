"""The table of metrics. Every command reads it, so no module in it may import torch."""

from collections.abc import Mapping

from trunktune.metrics.bleu_chrf import Bleu, Chrf
from trunktune.metrics.classification import Accuracy, MacroF1, MicroF1
from trunktune.metrics.exact_match import ExactMatch
from trunktune.metrics.gleu import Gleu
from trunktune.metrics.json_metrics import JsonFieldF1, JsonMatch, JsonValid
from trunktune.metrics.likelihood import Loss, PreferenceAccuracy
from trunktune.metrics.metric import Metric, TextMetric
from trunktune.metrics.reward import Reward
from trunktune.metrics.rouge import Rouge
from trunktune.metrics.tool_calls import ToolCallMatch, ToolNameMatch
from trunktune.metrics.user_functions import UserFunction
from trunktune.metrics.win_rate import Judge

_ALL: list[Metric] = [
    ExactMatch(),
    Accuracy(),
    MicroF1(),
    MacroF1(),
    Rouge("rouge1"),
    Rouge("rouge2"),
    Rouge("rougeL"),
    Bleu(),
    Chrf(),
    Gleu(),
    JsonValid(),
    JsonMatch(),
    JsonFieldF1(),
    ToolCallMatch(),
    ToolNameMatch(),
    Loss(),
    PreferenceAccuracy(),
    Reward(),
    Judge(),
]
METRICS = {metric.name: metric for metric in _ALL}
TEXT_METRICS = {metric.name: metric for metric in _ALL if isinstance(metric, TextMetric)}


def metric_named(name: str) -> Metric:
    """Return the built-in metric of this name, or else a user's function.

    A config names a user's function as `file.py:function`, and stored results as `function`.
    """
    return METRICS.get(name) or UserFunction(name)


def text_metric_named(name: str) -> TextMetric:
    return TEXT_METRICS.get(name) or UserFunction(name)


def format_scores(scores: Mapping[str, float]) -> str:
    """List scores by their metrics' names, each in its metric's notation."""
    return ", ".join(
        f"{name} {metric_named(name).format_score(score)}" for name, score in scores.items()
    )
