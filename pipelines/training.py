"""Prepare, train, evaluate, and promote on evidence."""

from typing import Any
from uuid import UUID

from zenml import pipeline
from zenml.client import Client
from zenml.enums import ExecutionMode

from pipelines.shared import prompts_and_traits, scorers_fingerprint
from steps.alerts import alert_failure
from steps.caching import files_fingerprint
from steps.evaluation import evaluate_base, evaluate_incumbent, evaluate_tuned
from steps.preparation import load_tokenizer, tokenize_prompts
from steps.promotion import compare, find_incumbent, promote
from steps.training import finetune
from trunktune.config import Config, EncodingConfig, ModelSource, TemplateConfig
from trunktune.models.identity import folder_stamp


@pipeline(name="training", execution_mode=ExecutionMode.FAIL_FAST, on_failure=alert_failure)
def training_pipeline(config: dict[str, Any], start_id: UUID | None = None) -> None:
    """Takes the config as it is dumped, in which form ZenML leaves a prompt's `${…}` alone."""
    _connect_steps(Config(**config), start_id)


def _connect_steps(config: Config, start_id: UUID | None) -> None:
    base_model, training, seed = config.base_model, config.training, config.seed
    trial, rule, rewarding = config.trial, config.promotion, config.training_rewards
    encoding, escapes = config.prompt.part(EncodingConfig), config.data.control_tokens == "escape"
    weights = folder_stamp(base_model.id)
    metrics = scorers_fingerprint(config.metrics, trial.evaluation.rewarding)
    rewards = scorers_fingerprint([], rewarding)
    start = start_id and Client().get_artifact_version(start_id)

    prompts, traits = prompts_and_traits(config)
    tokenizer = load_tokenizer(
        traits,
        start,
        base_model.part(ModelSource),
        config.prompt.part(TemplateConfig),
        weights + files_fingerprint([config.prompt.template]),
    )
    tokens = tokenize_prompts(
        prompts, tokenizer, encoding, escapes, training.objective, training.batch_size, seed
    )
    # In this order, faults in the data show before weights load, and in a metric before training.
    base = evaluate_base(
        prompts,
        tokenizer,
        start,
        base_model,
        encoding,
        escapes,
        trial,
        weights + metrics,
        after=tokens,
    )
    adapter = finetune(
        tokens,
        tokenizer,
        start,
        base_model,
        training,
        rewarding,
        seed,
        weights + rewards,
        after=base,
    )
    tuned = evaluate_tuned(adapter, prompts, trial, metrics)
    incumbent = find_incumbent(rule and rule.stage, after=tuned)
    incumbents = evaluate_incumbent(incumbent, prompts, adapter, tuned, trial, metrics)
    report = compare(adapter, base, tuned, incumbent, incumbents, rule, seed)
    promote(report, adapter, prompts, base, tuned, rule, trial)
