"""Check before a training that its model can have a cascade, and store that cascade afterwards."""

from trunktune.answers.calibration_questions import calibration_questions
from trunktune.answers.confidence import MIN_CALIBRATION_RECORDS
from trunktune.config import EvaluationSettings, ModelSource, RivalConfig, without_price
from trunktune.contenders.remote import remote_token_limit
from trunktune.data.prompts import Prompts
from trunktune.data.questions import Question
from trunktune.errors import UserError
from trunktune.evaluation.items import load_items, turns_to_score
from trunktune.models.cascade import Cascade, CascadeManifest
from trunktune.models.stored import TunedModel
from trunktune.prompts.tokens import Tokens


def check_validation_records(
    tokens: Tokens, base_model: ModelSource, start: TunedModel | None
) -> None:
    """Refuse a fallback for a model that will have too few records to calibrate its confidence."""
    from trunktune.flow.train import prompts_trained_on  # noqa: PLC0415  # It loads torch.

    questions, seen = calibration_questions(tokens, prompts_trained_on(tokens, base_model, start))
    if len(questions) < MIN_CALIBRATION_RECORDS:
        besides = f", besides {seen:,} that it is trained on" if seen else ""
        raise UserError(
            "serving.fallback: the model needs a confidence to know what to pass on. That takes "
            f"{MIN_CALIBRATION_RECORDS} validation records, and there are {len(questions)}"
            f"{besides}. Add validation records, or raise data.validation_fraction."
        )


def build_cascade(
    threshold: float,
    name: str,
    rival: RivalConfig,
    prompts: Prompts,
    default_system: str | None,
    settings: EvaluationSettings,
) -> Cascade:
    """Store how the rival was asked about these prompts, on which the model was trained."""
    data = prompts.manifest
    assert data.form
    endpoint = without_price(rival).endpoint
    assert endpoint
    turns = turns_to_score(prompts, "test", settings.turns)
    items = load_items(prompts, "test", settings.max_examples, settings.seed, turns)
    examples: list[Question] = []
    if rival.shots:
        # Only a fallback with shots should wait for scikit-learn.
        from trunktune.contenders.training_examples import TrainingExamples  # noqa: PLC0415

        examples = TrainingExamples(prompts, prompts, turns).training
    without_key = endpoint.model_copy(update={"api_key_env": None})
    manifest = CascadeManifest(
        threshold=threshold,
        fallback=name,
        rival=rival.model_copy(update={"endpoint": without_key}),
        needs_key=endpoint.api_key_env is not None,
        default_system=default_system,
        form=data.form,
        output_pattern=data.patterns.output,
        token_limit=remote_token_limit(items, settings.max_new_tokens),
        examples=len(examples),
        searches_system_text=data.system_text_is_in_question,
    )
    return Cascade.write(manifest, examples)
