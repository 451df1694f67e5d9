"""Each contender answers the same test items."""

from typing import Annotated

from zenml import step

from materializers.results import PredictionsMaterializer
from steps.caching import cache_policy
from steps.registry import Holder
from steps.uploads import fetched
from trunktune.config import BaseModelConfig, EncodingConfig, Trial
from trunktune.data.prompts import Prompts
from trunktune.evaluation.predictions import Predictions
from trunktune.models.stored import Contender, TunedModel, base_contender
from trunktune.prompts.tokenizer import ChatTokenizer


def answers_of(contender: Contender, prompts: Prompts, trial: Trial, title: str) -> Predictions:
    from trunktune.evaluation.scoring import evaluate

    return evaluate(contender, prompts, fetched(trial.evaluation), trial.seed, title)


def answers_of_holder(holder: Holder, prompts: Prompts, trial: Trial) -> Predictions:
    contender = holder.model().contender(trial.precision, trial.device)
    return answers_of(contender, prompts, trial, f"version {holder.version}")


@step(cache_policy=cache_policy(), output_materializers=PredictionsMaterializer)
def evaluate_base(
    prompts: Prompts,
    tokenizer: ChatTokenizer,
    start: TunedModel | None,
    base_model: BaseModelConfig,
    encoding: EncodingConfig,
    escapes: bool,
    trial: Trial,
    fingerprint: str,
) -> Annotated[Predictions, "base_predictions"]:
    contender = base_contender(base_model, start, tokenizer, encoding, escapes)
    return answers_of(contender, prompts, trial, f"the {'starting' if start else 'base'} model")


@step(cache_policy=cache_policy(), output_materializers=PredictionsMaterializer)
def evaluate_tuned(
    adapter: TunedModel, prompts: Prompts, trial: Trial, fingerprint: str
) -> Annotated[Predictions, "tuned_predictions"]:
    contender = adapter.contender(trial.precision, trial.device)
    return answers_of(contender, prompts, trial, "the tuned model")


@step(cache_policy=cache_policy("adapter", "tuned"), output_materializers=PredictionsMaterializer)
def evaluate_incumbent(
    incumbent: Holder,
    prompts: Prompts,
    adapter: TunedModel,
    tuned: Predictions,
    trial: Trial,
    fingerprint: str,
) -> Annotated[Predictions, "incumbent_predictions"]:
    """`adapter` and `tuned` only spare the work where a cached run meets its own model."""
    if incumbent.version is None:
        return Predictions.none()
    if incumbent.model().facts == adapter.facts:
        return tuned
    return answers_of_holder(incumbent, prompts, trial)
