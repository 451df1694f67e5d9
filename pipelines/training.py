"""The training pipeline: prepare, train, evaluate, and promote on evidence."""

from typing import Any
from uuid import UUID

from zenml import pipeline
from zenml.enums import ExecutionMode

from pipelines.evaluation_steps import EvaluationSteps
from pipelines.training_steps import TrainingSteps
from steps.promotion import find_incumbent, promote
from steps.training import check_training
from trunktune.config import Config, EncodingConfig
from zenml_glue.alerts import alert_failure


@pipeline(name="training", execution_mode=ExecutionMode.FAIL_FAST, on_failure=alert_failure)
def training_pipeline(config: dict[str, Any], start_id: UUID | None = None) -> None:
    """The config comes as a dump, because in that form ZenML leaves a prompt's `${…}` alone."""
    _connect_steps(Config(**config), start_id)


def _connect_steps(config: Config, start_id: UUID | None) -> None:
    # In this order, errors in the data show before any weights load, and a bad endpoint or metric
    # shows before the training, also where steps run in parallel.
    training = TrainingSteps(config, start_id)
    prepared = training.tokens
    if config.training.needs_data_check:
        prepared = "check_training"
        check_training(training.tokens, training.tokenizer, config.training, id=prepared)
    prepared = training.check_cascade(after=prepared)
    evaluation = EvaluationSteps(
        config,
        training.prompts,
        training.cases,
        config.base_model,
        training.tokenizer,
        after=prepared,
    )
    encoding = config.prompt.only(EncodingConfig)
    base = evaluation.base(training.start, encoding, config.data.escapes, after=evaluation.ready)
    adapter = training.finetune(after=base)
    tuned = evaluation.candidate(adapter)
    staged, versions_met = find_incumbent(tuned, config.stage)
    report = evaluation.compare(adapter, training.start, base, tuned, staged, versions_met)
    promote(report, config.promotion, evaluation.settings, after=evaluation.store_cascade(report))
