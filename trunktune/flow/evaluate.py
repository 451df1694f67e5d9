"""A whole evaluation in one process: run the jobs, ask the judge, and decide."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from trunktune.config import Config
from trunktune.contenders.response_cache import user_cache_folder
from trunktune.data.prompts import Prompts
from trunktune.errors import UserError
from trunktune.evaluation.predictions import Predictions
from trunktune.flow.decide import decide_and_report
from trunktune.flow.derived import cascade_settings, evaluation_settings, rival_prices
from trunktune.flow.jobs import BASE_STEP, Job, jobs_by_step, list_jobs
from trunktune.flow.judging import judge_answers
from trunktune.flow.prepare import Prepared
from trunktune.flow.run_job import JobInputs, run_jobs
from trunktune.flow.suite_cases import find_slices
from trunktune.models.stored import ModelManifest, TunedModel
from trunktune.reports.overview import Outcome
from trunktune.reports.report import Report


def evaluate_model(model: TunedModel, data: Prepared) -> Report:
    """Evaluate a model without ZenML, and so without any deployed version."""
    config = data.config
    inputs = inputs_for(model, data)
    base_inputs = _with_its_own_base(inputs, model, data)
    slices = find_slices(data.prompts, config.evaluation.slice_by, inputs.settings)
    jobs = list_jobs(config)
    base = run_jobs([job for job in jobs if job.step == BASE_STEP], base_inputs)
    others = [job for job in jobs if job.step != BASE_STEP]
    report = evaluate_jobs(config, others, inputs, data.suites, slices, finished=base)
    return report.concluded(Outcome(is_evaluation=True, tested_on=config.data.source))


def inputs_for(model: TunedModel, data: Prepared) -> JobInputs:
    return JobInputs(
        data.prompts,
        evaluation_settings(data.config),
        history=data.prompts,
        candidate=model,
        base_model=data.config.base_model,
        start=data.start,
        format=data.format,
        rivals_template=data.config.rivals_template,
        cache_folder=user_cache_folder(),
    )


def evaluate_jobs(
    config: Config,
    jobs: Iterable[Job],
    inputs: JobInputs,
    cases: Mapping[str, Prompts],
    slices: Mapping[str, Sequence[str]] | None = None,
    finished: Iterable[Predictions] = (),
    versions_met: int | None = None,
) -> Report:
    """Run the jobs, and decide on their predictions together with those that are `finished`."""
    predictions = list(finished)
    for step_jobs in jobs_by_step(jobs).values():
        suite = step_jobs[0].suite
        prompts = cases[suite.name] if suite else inputs.prompts
        # Each step gets its own copy of the inputs, so that its weights are freed after it.
        predictions += run_jobs(step_jobs, replace(inputs, prompts=prompts))
    judgements = None
    if judge := config.evaluation.judge:
        system = config.prompt.system
        judgements = judge_answers(
            judge, predictions, inputs.prompts, system, inputs.settings, inputs.cache_folder
        )
    return decide_and_report(
        predictions,
        config.promotion,
        config.seed,
        slices,
        judgements,
        versions_met,
        cascade_settings(config),
        rival_prices(config),
    )


def _with_its_own_base(inputs: JobInputs, model: TunedModel, data: Prepared) -> JobInputs:
    """Put what the model was trained from in the place of what the config names today."""
    trained = model.manifest
    start_from = trained.training.start_from
    if start_from and not _names_its_start(data, trained):
        naming = "" if trained.start_digest else f"named {start_from} "
        raise UserError(
            f"This model was trained on from {start_from}, and must be compared with it. Set "
            f"training.start_from to a folder {naming}that holds that model's weights."
        )
    base = trained.base_model.on(inputs.settings.precision, inputs.settings.device)
    is_gone = Path(base.id).is_absolute() and not Path(base.id).is_dir()
    today = data.prompts.manifest
    return replace(
        inputs,
        base_model=None if is_gone else base,
        start=data.start if start_from else None,
        format=replace(model.format, patterns=today.patterns, form=today.form),
    )


def _names_its_start(data: Prepared, trained: ModelManifest) -> bool:
    """Return whether the config's starting model is the one that this model was trained from."""
    if trained.start_digest is None:  # An earlier release stored only its name.
        return trained.training.start_from == data.config.training.start_from
    return data.start is not None and data.start.weights_digest == trained.start_digest
