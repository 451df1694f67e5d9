"""Score a stored model, with the tokenizer and template that were stored with it."""

from uuid import UUID

from zenml import pipeline
from zenml.client import Client
from zenml.enums import ExecutionMode

from pipelines.shared import prompts_and_traits, scorers_fingerprint
from steps.evaluation import evaluate_tuned
from trunktune.config import Config


@pipeline(name="evaluation", execution_mode=ExecutionMode.FAIL_FAST)
def evaluation_pipeline(config: Config, adapter_id: UUID, test_only: bool) -> None:
    prompts, _ = prompts_and_traits(config, test_only)
    adapter = Client().get_artifact_version(adapter_id)
    metrics = scorers_fingerprint(config.metrics, config.scoring.rewarding)
    evaluate_tuned(adapter, prompts, config.trial, metrics)
