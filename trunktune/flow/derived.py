"""Settings that follow from a config, with the defaults of its objective and answer type."""

from trunktune.answers import ANSWER_TYPES
from trunktune.config import (
    CascadeSettings,
    Config,
    EvaluationSettings,
    PatternConfig,
    Price,
    PromotionConfig,
    RewardSettings,
    SuiteConfig,
)
from trunktune.data.patterns import without_literal_text
from trunktune.metrics import metric_named
from trunktune.metrics.user_functions import is_user_function
from trunktune.metrics.win_rate import Judge
from trunktune.objectives import OBJECTIVES
from trunktune.objectives.objective import Objective


def objective_of(config: Config) -> Objective:
    return OBJECTIVES[config.training.objective]


def table_columns(config: Config) -> PatternConfig:
    """Return the prompt's columns without its text, so that new text leaves `load_data` cached.

    With corrections the text stays, because one may give a prompt as the model reads it.
    """
    patterns = config.prompt.only(PatternConfig)
    columns = without_literal_text(patterns)
    if config.data.correction_paths:
        return columns.model_copy(update={"input": patterns.input})
    return columns


def training_rewards(config: Config) -> RewardSettings | None:
    return config.reward_settings if objective_of(config).needs_rewards else None


def evaluation_metrics(config: Config) -> list[str]:
    """Return the metrics of the test split, including every one that the promotion rule reads."""
    rule = config.promotion or PromotionConfig()
    names = list(
        config.evaluation.metrics
        or ANSWER_TYPES[config.answers.type].default_metrics
        or objective_of(config).default_metrics
    )
    if rule.metric:
        names.append(rule.metric)
    if config.evaluation.judge:
        names.append(Judge.name)
    return list(dict.fromkeys([*names, *rule.floors]))


def main_metric(config: Config) -> str:
    """Return the metric that the verdict rests on."""
    if config.promotion and config.promotion.metric:
        return config.promotion.metric
    return evaluation_metrics(config)[0]


def suites_of(config: Config) -> dict[str, SuiteConfig]:
    """Return the suites. One that names no metric gets the first that needs no judge.

    A suite scores the turns that it or `evaluation.turns` names. If neither does, it scores all
    turns under a metric of tool calls, and otherwise the last.
    """
    names = (main_metric(config), *evaluation_metrics(config))
    default = next((name for name in names if not metric_named(name).is_pairwise), "exact_match")
    suites = {}
    for name, suite in config.evaluation.suites.items():
        metric = suite.metric or default
        usual_turns = "all" if metric_named(metric).compares_calls else "last"
        turns = suite.turns or config.evaluation.turns or usual_turns
        settled = suite.model_copy(update={"metric": metric, "turns": turns})
        suites[name] = settled.inheriting(config.data)
    return suites


def all_metrics(config: Config) -> list[str]:
    """Return the metrics of the test split and of the suites."""
    of_suites = [str(suite.metric) for suite in suites_of(config).values()]
    return list(dict.fromkeys([*evaluation_metrics(config), *of_suites]))


def reward_metrics(config: Config) -> list[str]:
    return [reward.metric for reward in config.rewards if reward.metric is not None]


def user_functions(config: Config) -> list[str]:
    """Return the user's own metrics and rewards, each as `file.py:function`."""
    return list(filter(is_user_function, [*all_metrics(config), *reward_metrics(config)]))


def is_scored_by_rewards(config: Config) -> bool:
    return any(metric_named(name).needs_rewards for name in all_metrics(config))


def evaluation_settings(config: Config) -> EvaluationSettings:
    given_limit = config.evaluation.max_new_tokens
    limit = given_limit or objective_of(config).answer_limit(config.training)
    return EvaluationSettings(
        metrics=evaluation_metrics(config),
        turns=config.evaluation.turns,
        max_examples=config.evaluation.max_examples,
        max_new_tokens=limit,
        source_column=config.evaluation.source_column,
        rewards=config.reward_settings if is_scored_by_rewards(config) else None,
        limit_comes_from_training=limit != given_limit,
        renamed=config.data.renamed,
        precision=config.base_model.precision,
        device=config.base_model.device,
        seed=config.seed,
    )


def rival_prices(config: Config) -> dict[str, Price]:
    """Return each price by its rival's name and by its model's, as a log may have either."""
    prices: dict[str, Price] = {}
    for name, rival in config.evaluation.rivals.items():
        if rival.endpoint and rival.endpoint.price:
            prices |= dict.fromkeys([name, rival.endpoint.model], rival.endpoint.price)
    return prices


def cascade_settings(config: Config) -> CascadeSettings | None:
    serving = config.serving
    if serving.fallback is None:
        return None
    endpoint = config.evaluation.rivals[serving.fallback].endpoint
    return CascadeSettings(
        fallback=serving.fallback,
        metric=main_metric(config),
        max_loss=serving.max_loss,
        min_confidence=serving.min_confidence,
        price=endpoint.price if endpoint else None,
    )
