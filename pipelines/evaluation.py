"""The evaluation pipeline: test a stored version by the promotion rule, and change nothing."""

from typing import Any

from zenml import pipeline
from zenml.enums import ExecutionMode

from pipelines.evaluation_steps import EvaluationSteps
from pipelines.training_steps import prompts_and_traits, suite_cases
from steps.promotion import find_incumbent
from trunktune.config import Config
from zenml_glue.stored_candidate import StoredCandidate


@pipeline(name="evaluation", execution_mode=ExecutionMode.FAIL_FAST)
def evaluation_pipeline(
    config: dict[str, Any], version: dict[str, Any], test_only: bool, against: str | None = None
) -> None:
    """With `test_only`, all of the config's data is test data."""
    _connect_steps(Config(**config), StoredCandidate(**version), test_only, against)


def _connect_steps(
    config: Config, stored: StoredCandidate, test_only: bool, against: str | None
) -> None:
    adapter = stored.artifact("adapter")
    start = stored.artifact("start")
    # The base model is the version's own, whichever the config names today.
    base_model = stored.base_model.on(config.base_model.precision, config.base_model.device)
    prompts, _ = prompts_and_traits(config, test_only)
    evaluation = EvaluationSteps(
        config,
        prompts,
        suite_cases(config),
        base_model,
        stored.artifact("tokenizer"),
        trained_on=stored.artifact("prompts"),
        is_new_data=test_only,
    )
    tuned = evaluation.candidate(adapter, after=evaluation.ready)
    base = evaluation.base(start, stored.encoding, stored.escapes, after=tuned)
    staged, versions_met = find_incumbent(
        tuned, config.stage, stored.model, stored.version, against
    )
    evaluation.compare(adapter, start, base, tuned, staged, versions_met)
