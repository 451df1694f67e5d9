"""The steps that run an evaluation's jobs. Each takes only the inputs that its own jobs read."""

from typing import Annotated, Any

from zenml import step

from materializers.results import PredictionsMaterializer
from trunktune.config import BaseModelConfig, EncodingConfig, EvaluationSettings, TemplateConfig
from trunktune.contenders.contender import INCUMBENT
from trunktune.data.prompts import Prompts
from trunktune.evaluation.predictions import Predictions
from trunktune.flow.jobs import Job
from trunktune.models.stored import TunedModel
from trunktune.prompts.prompt_format import PromptFormat
from trunktune.prompts.tokenizer import ChatTokenizer
from trunktune.runtime.process import claim_process
from zenml_glue.caching import CACHE_POLICY
from zenml_glue.deployed import deployed_models, jobs_to_run
from zenml_glue.registry import StagedVersion
from zenml_glue.responses import response_cache_root
from zenml_glue.uploads import download_uploads


@step(cache_policy=CACHE_POLICY, output_materializers=PredictionsMaterializer)
def evaluate_base(
    jobs: list[Job],
    prompts: Prompts,
    history: Prompts | None,
    tokenizer: ChatTokenizer,
    start: TunedModel | None,
    base_model: BaseModelConfig | None,
    encoding: EncodingConfig,
    escapes: bool,
    settings: EvaluationSettings,
    fingerprint: str,
) -> Annotated[Predictions, "base_predictions"]:
    data = prompts.manifest
    format = PromptFormat(tokenizer, encoding, escapes, data.patterns, data.form)
    return Predictions.bundle(
        _run(
            jobs,
            prompts,
            settings,
            history=history,
            base_model=base_model,
            start=start,
            format=format,
        )
    )


@step(cache_policy=CACHE_POLICY, output_materializers=PredictionsMaterializer)
def evaluate_tuned(
    jobs: list[Job],
    prompts: Prompts,
    adapter: TunedModel,
    history: Prompts | None,
    settings: EvaluationSettings,
    fingerprint: str,
) -> Annotated[Predictions, "tuned_predictions"]:
    # ZenML's cache key lists stored artifacts after step outputs. With `adapter` after `prompts`,
    # the key is the same in both pipelines, and `evaluate` finds the answers of the training run.
    return Predictions.bundle(_run(jobs, prompts, settings, candidate=adapter, history=history))


@step(cache_policy=CACHE_POLICY, output_materializers=PredictionsMaterializer)
def evaluate_incumbent(
    jobs: list[Job],
    incumbent: StagedVersion,
    prompts: Prompts,
    history: Prompts | None,
    settings: EvaluationSettings,
    fingerprint: str,
) -> Annotated[Predictions, "incumbent_predictions"]:
    deployed = deployed_models(incumbent)
    jobs, predictions = jobs_to_run(jobs, deployed)
    if jobs:
        predictions += _run(jobs, prompts, settings, history=history, deployed=deployed)
    # The artifact's own files are the incumbent's, and are empty if there is none.
    by_contender = {answers.manifest.contender: answers for answers in predictions}
    first = by_contender.pop(INCUMBENT, None) or Predictions.empty()
    return Predictions.bundle([first, *by_contender.values()])


@step(cache_policy=CACHE_POLICY, output_materializers=PredictionsMaterializer)
def evaluate_rival(
    jobs: list[Job],
    prompts: Prompts,
    history: Prompts | None,
    tokenizer: ChatTokenizer | None,
    base_model: BaseModelConfig | None,
    template: TemplateConfig,
    settings: EvaluationSettings,
    fingerprint: str,
) -> Annotated[Predictions, "rival_predictions"]:
    predictions = _run(
        jobs,
        prompts,
        settings,
        history=history,
        base_model=base_model,
        format=PromptFormat(tokenizer) if tokenizer else None,
        rivals_template=template,
        cache_folder=response_cache_root(),
    )
    return Predictions.bundle(predictions)


@step(enable_cache=False, output_materializers=PredictionsMaterializer)
def validate_fallback(
    jobs: list[Job],
    prompts: Prompts,
    template: TemplateConfig,
    settings: EvaluationSettings,
) -> Annotated[Predictions, "fallback_validation"]:
    """As for any endpoint, the responses are cached and the step is not."""
    cache_folder = response_cache_root()
    return Predictions.bundle(
        _run(jobs, prompts, settings, rivals_template=template, cache_folder=cache_folder)
    )


@step(cache_policy=CACHE_POLICY, output_materializers=PredictionsMaterializer)
def validate_tuned(
    jobs: list[Job],
    prompts: Prompts,
    adapter: TunedModel,
    settings: EvaluationSettings,
    fingerprint: str,
) -> Annotated[Predictions, "tuned_validation"]:
    return Predictions.bundle(_run(jobs, prompts, settings, candidate=adapter))


@step(cache_policy=CACHE_POLICY, output_materializers=PredictionsMaterializer)
def evaluate_suite(
    jobs: list[Job],
    cases: Prompts,
    incumbent: StagedVersion | None,
    adapter: TunedModel,
    start: TunedModel | None,
    settings: EvaluationSettings,
    fingerprint: str,
) -> Annotated[Predictions, "suite_predictions"]:
    deployed = deployed_models(incumbent) if incumbent else {}
    jobs, _ = jobs_to_run(jobs, deployed)
    return Predictions.bundle(
        _run(jobs, cases, settings, candidate=adapter, start=start, deployed=deployed)
    )


def _run(
    jobs: list[Job], prompts: Prompts, settings: EvaluationSettings, **inputs: Any
) -> list[Predictions]:
    from trunktune.flow.run_job import JobInputs, run_jobs

    claim_process()
    return run_jobs(
        map(download_uploads, jobs), JobInputs(prompts, download_uploads(settings), **inputs)
    )
