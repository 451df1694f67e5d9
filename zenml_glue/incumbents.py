"""The answers of the versions in service."""

from collections.abc import Callable

from trunktune.evaluation.predictions import Predictions
from trunktune.models.stored import TunedModel
from zenml_glue.registry import StagedVersion
from zenml_glue.this_run import candidate, output_of

Evaluate = Callable[[TunedModel, str], Predictions]
"""Of a stored model, under its version's name."""


def answers_of(staged: StagedVersion, evaluate: Evaluate) -> Predictions:
    """They include those of `production`, if that is another version."""
    answers = _answers_of_one(staged, evaluate)
    if staged.production:
        return answers.including("production", _answers_of_one(staged.production, evaluate))
    return answers


def models_of(staged: StagedVersion) -> dict[str, tuple[str, TunedModel]]:
    """Each version with its weights, by its role. One that has none fails a check of its own."""
    roles = {"incumbent": staged, "production": staged.production}
    return {
        role: (str(own.version), own.model())
        for role, own in roles.items()
        if own and own.adapter_id
    }


def _answers_of_one(staged: StagedVersion, evaluate: Evaluate) -> Predictions:
    if staged.version is None:
        return Predictions.none()
    if staged.adapter_id is None:
        obstacle = "It holds no weights, as its run did not finish. Take it out of its stage."
        return Predictions.none().amended(obstacle=obstacle).of_version(staged.version)
    model = staged.model()
    if model.manifest == candidate().manifest:  # A cached run has met its own model.
        answers = output_of("evaluate_tuned", "tuned_predictions")
        # These are cached for later candidates, against which a cut answer gets a second try.
        if not answers.manifest.endings.get("token_limit"):
            return answers.of_version(staged.version)
    return evaluate(model, staged.version)
