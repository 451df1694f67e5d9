"""Check a config's sections against each other, and its names against the tables."""

from collections.abc import Collection, Iterable, Iterator

from trunktune.answers import ANSWER_TYPES
from trunktune.answers.label_sets import DEFAULT_SEPARATOR
from trunktune.config import Config, PromotionConfig
from trunktune.config.training_sections import MISSING_PATTERN_MESSAGE
from trunktune.contenders.contender import BUILT_IN_CONTENDERS
from trunktune.contenders.rivals import rival_for
from trunktune.data.formats import FIELDS, FORMATS
from trunktune.data.patterns import literal_text
from trunktune.errors import UserError, suggestion
from trunktune.flow.derived import (
    all_metrics,
    cascade_settings,
    evaluation_metrics,
    is_scored_by_rewards,
    main_metric,
    objective_of,
    reward_metrics,
    suites_of,
)
from trunktune.metrics import METRICS, TEXT_METRICS, metric_named
from trunktune.metrics.user_functions import is_user_function
from trunktune.metrics.win_rate import TIE_SCORE, Judge
from trunktune.objectives import OBJECTIVES

RESERVED_NAMES = {
    *(contender.name for contender in BUILT_IN_CONTENDERS),
    *("floors", "export", "rollback", "unchanged"),  # The other checks of a verdict.
    *("origin", "prompt", "references", "seen_in_training"),  # Columns of predictions.csv.
}


def check_config(config: Config, name: str = "the config") -> None:
    """Raise the first problem. The later checks rely on the earlier ones having passed."""
    for find_problems in (
        _unknown_names,
        _metric_problems,
        _training_problems,
        _rival_problems,
        _margin_problems,
        _judge_problems,
        _fallback_problems,
        _cascade_problems,
    ):
        for problem in find_problems(config):
            raise UserError(f"{name}: {problem}")


def _unknown_names(config: Config) -> Iterator[str]:
    yield from _unknown("training.objective", "objective", [config.training.objective], OBJECTIVES)
    for source in (*config.data.sources, *config.evaluation.suites.values()):
        if source.format is not None:
            yield from _unknown("data.format", "format", [source.format], FORMATS)
        yield from _unknown("data.columns", "field", source.columns, FIELDS)
    yield from _unknown_metrics("evaluation.metrics", config.evaluation.metrics, METRICS)
    yield from _unknown_metrics("promotion", evaluation_metrics(config), METRICS)
    yield from _unknown_metrics("evaluation.suites", all_metrics(config), METRICS)
    yield from _unknown_metrics("rewards.metric", reward_metrics(config), TEXT_METRICS)


def _unknown(key: str, kind: str, names: Iterable[str], known: Collection[str]) -> Iterator[str]:
    for name in names:
        if name not in known:
            yield f"{key}: unknown {kind} '{name}'. {suggestion(name, known)}"


def _unknown_metrics(key: str, names: Iterable[str], known: Collection[str]) -> Iterator[str]:
    built_in = [name for name in names if not is_user_function(name)]
    for problem in _unknown(key, "metric", built_in, known):
        yield f"{problem} A metric of your own is written as file.py:function."


def _metric_problems(config: Config) -> Iterator[str]:
    metrics = all_metrics(config)
    short_names = {name: metric_named(name).name for name in metrics if is_user_function(name)}
    for name, short_name in short_names.items():
        if [*METRICS, *short_names.values()].count(short_name) > 1:
            yield f"another metric is also called {short_name}. Rename {name}."
    for name in [*metrics, *reward_metrics(config)]:
        if metric_named(name).needs_source and not config.evaluation.source_column:
            yield f"{name} needs evaluation.source_column: the column with the uncorrected text."


def _training_problems(config: Config) -> Iterator[str]:
    objective = objective_of(config)
    if config.base_model.quantization and config.training.lora is None:
        yield "quantised weights cannot be trained: keep training.lora."
    if (objective.needs_rewards or is_scored_by_rewards(config)) and not config.rewards:
        yield (
            "rlhf and the reward metric need `rewards`: a list such as [{model: ID}] or "
            "[{metric: rougeL}]."
        )
    yield from objective.config_problems(config.training, config.prompt)
    if config.training.sharding:
        yield from (f"training.sharding: {problem}" for problem in _sharding_problems(config))
    if config.training.optimizer == "muon":
        yield from (f"training.optimizer: {problem}" for problem in config.training.muon_problems())
    if objective.needs_answers and config.prompt.input is not None and config.prompt.output is None:
        yield f"prompt: {MISSING_PATTERN_MESSAGE}"
    if config.data.drop and config.answers.type == "text":
        yield (
            "data.drop needs labels or JSON as answers.type. A model of free text is served with "
            "all that its caller sends, so it must be trained with that too."
        )
    if config.answers.type == "multilabel":
        separator = config.answers.separator or DEFAULT_SEPARATOR
        if text := literal_text(config.prompt.output).replace(separator, "").strip():
            yield (
                f"prompt.output has the text {text!r}, which answers.type: multilabel would read "
                "as part of a label. Move it to the end of prompt.input."
            )


def _sharding_problems(config: Config) -> Iterator[str]:
    objective = objective_of(config)
    if not objective.needs_answers:
        yield f"{objective.name} samples answers, which a sharded model cannot do. Remove it."
    if config.base_model.quantization:
        yield "quantised weights cannot be sharded. Remove base_model.quantization."
    yield from config.training.sharding_problems()


def _rival_problems(config: Config) -> Iterator[str]:
    rivals = config.evaluation.rivals
    suites = config.evaluation.suites
    margins = config.promotion.against if config.promotion else {}
    for name in (*rivals, *suites):
        if name.lower() in RESERVED_NAMES:
            key = "evaluation.rivals" if name in rivals else "evaluation.suites"
            yield f"{key}.{name}: the report has its own '{name}'. Choose another name."
    for name in rivals.keys() & suites.keys():
        yield f"a rival and a suite are both called {name}. Rename one."
    for name in margins.keys() - rivals.keys():
        hint = suggestion(name, rivals) if rivals else "Add it there."
        yield f"promotion.against: '{name}' is not among evaluation.rivals. {hint}"
    for name, rival in rivals.items():
        has_margin = margins.get(name) is not None
        metrics = [main_metric(config)] if has_margin else evaluation_metrics(config)
        reads_answers = any(metric_named(metric).needs_answers for metric in metrics)
        if not reads_answers and not rival_for(name, rival).loads_base_model:
            yield (
                f"the rival {name} only writes answers, and so has no {metrics[0]}. Choose a "
                "metric such as exact_match, rougeL or judge."
            )


def _margin_problems(config: Config) -> Iterator[str]:
    """Find margins that were written in percentage points."""
    rule = config.promotion or PromotionConfig()
    margins = [("promotion.min_gain", main_metric(config), rule.min_gain)]
    for name, margin in rule.against.items():
        margins.append((f"promotion.against.{name}", main_metric(config), margin or 0))
    if config.serving.fallback:
        margins.append(("serving.max_loss", main_metric(config), config.serving.max_loss))
    for name, suite in suites_of(config).items():
        key = f"evaluation.suites.{name}.max_drop"
        margins.append((key, str(suite.metric), suite.max_drop or 0))
    for key, metric_name, margin in margins:
        metric = METRICS.get(metric_name)
        if metric is None or metric.scale == "open":
            continue
        if abs(margin) >= (TIE_SCORE if metric.is_pairwise else 1):
            yield (
                f"{key}: {metric_name} runs from 0 to 1. For {abs(margin):g} points, write "
                f"{margin / 100:g}."
            )


def _judge_problems(config: Config) -> Iterator[str]:
    if Judge.name in evaluation_metrics(config) and not config.evaluation.judge:
        yield "the metric judge needs evaluation.judge: an endpoint, and your criteria."
    if config.promotion and Judge.name in config.promotion.floors:
        yield (
            "promotion.floors: judge compares two answers, so it has no floor. Set "
            "promotion.metric: judge, with a min_gain."
        )
    for name, suite in config.evaluation.suites.items():
        if suite.metric == Judge.name:
            yield f"evaluation.suites.{name}: the judge cannot score a suite. Name another metric."


def _fallback_problems(config: Config) -> Iterator[str]:
    name = config.serving.fallback
    rivals = config.evaluation.rivals
    if name is None:
        return
    if name not in rivals:
        hint = suggestion(name, rivals) if rivals else "Add it there, with an endpoint."
        yield f"serving.fallback: '{name}' is not among evaluation.rivals. {hint}"
    elif not rival_for(name, rivals[name]).can_be_fallback:
        yield (
            f"serving.fallback: a server cannot pass requests on to the rival {name}. Name a rival "
            "that has an endpoint, and is not a served export."
        )
    if name == "model":
        yield "serving.fallback: `answered_by: model` means the tuned model. Rename that rival."
    if not ANSWER_TYPES[config.answers.type].has_confidence:
        yield (
            "serving.fallback: free text has no calibrated confidence, so the model cannot know "
            "what to pass on. Set answers.type to label, multilabel or json, or remove the key."
        )


def _cascade_problems(config: Config) -> Iterator[str]:
    cascade = cascade_settings(config)
    if cascade is None:
        return
    metric = metric_named(cascade.metric)
    if metric.is_pairwise or not metric.needs_answers:
        yield (
            f"serving.fallback: {metric.name} cannot score a mix of two models' answers. Set "
            "promotion.metric to one such as accuracy or exact_match."
        )
    name = cascade.fallback
    margins = (config.promotion or PromotionConfig()).against
    margin = margins.get(name, cascade.default_margin)
    if cascade.min_confidence is None and margin is not None and margin >= -cascade.max_loss:
        example = cascade.default_margin or -0.01
        yield (
            f"serving.max_loss lets the pair be {cascade.max_loss:g} worse than {name}, so its "
            f"whole interval cannot be above a margin of {margin + 0:g}. Set "
            f"promotion.against.{name} to a lower one, such as {example:g}, or to null."
        )
