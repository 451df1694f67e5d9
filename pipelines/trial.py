"""A sweep's trial: train, and score on validation data. It makes no model version."""

from typing import Any
from uuid import UUID

from zenml import pipeline
from zenml.enums import ExecutionMode

from pipelines.training_steps import TrainingSteps
from steps.trials import check_validation, evaluate_trial
from trunktune.config import Config
from trunktune.flow.derived import evaluation_settings, main_metric
from zenml_glue.caching import scorers_fingerprint

MAX_VALIDATION_ITEMS = 2000


@pipeline(name="trial", execution_mode=ExecutionMode.FAIL_FAST)
def trial_pipeline(config: dict[str, Any], start_id: UUID | None = None) -> None:
    _connect_steps(Config(**config), start_id)


def _connect_steps(config: Config, start_id: UUID | None) -> None:
    training = TrainingSteps(config, start_id)
    settings = evaluation_settings(config).model_copy(
        update={
            "metrics": [main_metric(config)],
            "max_examples": config.evaluation.max_examples or MAX_VALIDATION_ITEMS,
            "seed": 0,  # A sweep may try several seeds, and all trials must get the same items.
        }
    )
    check_validation(training.prompts, settings, id="check_validation")
    adapter = training.finetune(after=training.check_cascade(after="check_validation"))
    fingerprint = training.base_stamp + scorers_fingerprint(settings.metrics, settings.rewards)
    evaluate_trial(training.prompts, adapter, settings, fingerprint)
