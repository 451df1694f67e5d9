"""Run the jobs of an evaluation: ask each contender at its best, and score its answers."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import compress, islice
from pathlib import Path

from trunktune.answers import answer_type_for
from trunktune.answers.answer_type import task_questions
from trunktune.answers.confidence import MAX_CALIBRATION_RECORDS, MIN_CALIBRATION_RECORDS
from trunktune.answers.json import JsonAnswers
from trunktune.answers.label import LabelAnswers
from trunktune.answers.normalizing import normalize_cases
from trunktune.config import (
    BaseModelConfig,
    EvaluationSettings,
    PatternConfig,
    Split,
    TemplateConfig,
)
from trunktune.contenders.contender import CANDIDATE, Contender, Role
from trunktune.contenders.local_completer import LocalCompleter
from trunktune.contenders.local_model import LocalModel
from trunktune.contenders.model import Model
from trunktune.contenders.prompted import with_instruction
from trunktune.contenders.reformatting import ReformattedRival, ReformattedVersion
from trunktune.contenders.rivals import RivalContext
from trunktune.contenders.training_examples import TrainingExamples
from trunktune.data.answer_form import AnswerForm
from trunktune.data.personal.redactor import describe_kinds
from trunktune.data.prompt_conversion import PromptFormatConverter
from trunktune.data.prompts import Prompts
from trunktune.errors import UserError
from trunktune.evaluation.constant_search import ConstantSearch
from trunktune.evaluation.evaluator import Evaluator
from trunktune.evaluation.label_drift import label_drift
from trunktune.evaluation.near_duplicates import near_duplicate_items
from trunktune.evaluation.predictions import STARTING_MODEL_TITLE, Predictions, TrainingSummary
from trunktune.flow.jobs import Job, Suite
from trunktune.flow.stored_versions import conversion_for, stored_completer
from trunktune.metrics import metric_named
from trunktune.metrics.metric import Unscorable
from trunktune.models.stored import DeployedModel, ModelSpec, TunedModel
from trunktune.objectives import OBJECTIVES
from trunktune.prompts.prompt_format import PromptFormat

MAX_EXAMPLE_CHARACTERS = 200
MAX_EXAMPLES_TRIED = 200


@dataclass(frozen=True)
class JobInputs:
    """What jobs read. A step gives only the fields that its jobs need, to keep its cache key small.

    The candidate's weights stay loaded for as long as this object lives.
    """

    prompts: Prompts
    """The data with the test split or, for the jobs of a suite, its cases."""
    settings: EvaluationSettings
    history: Prompts | None = None
    """The data that a stored candidate was trained on, which baselines learn from instead."""
    candidate: TunedModel | None = None
    deployed: Mapping[Contender, DeployedModel] = field(default_factory=dict)
    base_model: BaseModelConfig | None = None
    """For the base model's own job, None says that its folder is gone."""
    start: TunedModel | None = None
    format: PromptFormat | None = None
    """The candidate's prompt format, in which the base model is asked too."""
    rivals_template: TemplateConfig = field(default_factory=TemplateConfig)
    cache_folder: str = ""
    """Where the responses of endpoints are cached."""
    is_suite: bool = False
    split: Split = "test"

    @cached_property
    def evaluator(self) -> Evaluator:
        return Evaluator(self.prompts, self.settings, self.split, self.form, self.is_suite)

    @cached_property
    def form(self) -> AnswerForm | None:
        """Today's form, with any labels of a stored candidate that today's data happens to lack."""
        today = self.prompts.manifest
        source = self.candidate or self.history
        if not (source and source.manifest.form and today.form and today.form.labels):
            return today.form
        patterns = source.manifest.patterns
        to_today = PromptFormatConverter(patterns, today.patterns, self.settings.renamed)
        trained = map(to_today.convert_answer, source.manifest.form.labels)
        known = LabelAnswers(today.form)
        missing = [label for label in trained if not known.label_for(label)]
        return today.form.model_copy(update={"labels": [*today.form.labels, *missing]})

    @cached_property
    def candidate_model(self) -> Model:
        assert self.candidate
        return self.open(self.candidate)

    def open(self, stored: TunedModel) -> Model:
        return Model(stored.path, precision=self.settings.precision, device=self.settings.device)


def run_jobs(jobs: Iterable[Job], inputs: JobInputs) -> list[Predictions]:
    """Run the jobs of one step, in order."""
    finished: dict[Contender, Predictions] = {}
    for job in jobs:
        finished[job.contender] = run_job(job, inputs, finished.get(CANDIDATE))
    return list(finished.values())


def run_job(
    job: Job, inputs: JobInputs, candidate_answers: Predictions | None = None
) -> Predictions:
    """Return the contender's scored answers. Only the constant baseline reads the candidate's."""
    if job.suite:
        inputs = _suite_inputs(job.suite, inputs)
    if job.split == "validation":
        inputs = validation_inputs(inputs)
    match job.contender.role:
        case Role.CANDIDATE:
            predictions = _run_candidate(job, inputs)
        case Role.CONSTANT:
            assert candidate_answers
            predictions = _run_constant(inputs, candidate_answers)
        case Role.BASE:
            predictions = _run_base(inputs)
        case Role.DEPLOYED:
            version = inputs.deployed[job.contender].version
            predictions = _run_deployed(job, inputs).as_deployed(job.contender, version)
        case Role.RIVAL:
            predictions = _run_rival(job, inputs)
    if job.suite:
        predictions = predictions.with_fields(name=job.suite.name, suite=job.suite.rule)
    return predictions.with_fields(contender=job.contender, split=job.split)


def validation_inputs(inputs: JobInputs) -> JobInputs:
    """Return the inputs for the validation split. New data has none, so the training's is used."""
    wanted = inputs.settings.max_examples or MAX_CALIBRATION_RECORDS
    count = min(max(wanted, MIN_CALIBRATION_RECORDS), MAX_CALIBRATION_RECORDS)
    return replace(
        inputs,
        prompts=inputs.history or inputs.prompts,
        settings=inputs.settings.model_copy(update={"max_examples": count}),
        split="validation",
    )


def _suite_inputs(suite: Suite, inputs: JobInputs) -> JobInputs:
    """Return the inputs under the suite's metric, with the candidate's own base and format."""
    metric = metric_named(str(suite.rule.metric))
    assert inputs.candidate
    stored = inputs.candidate.manifest
    answer_type = answer_type_for(stored.form)
    cases = inputs.prompts
    # Under a loss, a form would have the labels told to the base model but not to the candidate.
    if answer_type.is_constrained and metric.needs_answers:
        cases = normalize_cases(cases, answer_type)
    settings = inputs.settings
    reads_source = metric.needs_source or metric.needs_rewards
    changes = {
        "metrics": [suite.rule.metric],
        "turns": suite.rule.turns or "last",
        "max_examples": None,
        "max_new_tokens": None,
        "rewards": settings.rewards if metric.needs_rewards else None,
        "source_column": settings.source_column if reads_source else None,
    }
    return replace(
        inputs,
        prompts=cases,
        settings=settings.model_copy(update=changes),
        base_model=stored.base_model.on(settings.precision, settings.device),
        format=inputs.candidate.format,
        is_suite=True,
    )


def _candidate_completer(inputs: JobInputs, title: str = "the tuned model") -> ReformattedVersion:
    model = inputs.candidate_model
    return stored_completer(model, model.stored, title, inputs.prompts, inputs.settings)


def _run_candidate(job: Job, inputs: JobInputs) -> Predictions:
    evaluator = inputs.evaluator
    data = inputs.prompts.manifest
    if job.suite:
        completer = _candidate_completer(inputs, f"the tuned model for {job.suite.name}")
        return evaluator.evaluate(completer).with_fields(data_notes=data.notes)
    model = inputs.candidate_model
    stored = model.stored.manifest
    if job.split == "validation":
        predictions = evaluator.evaluate(_candidate_completer(inputs))
        return predictions.with_fields(
            answer_type=model.answer_type.name, calibration=stored.calibration
        )
    base_path = Path(stored.base_model.id)
    return evaluator.evaluate(_candidate_completer(inputs)).with_fields(
        history=stored.history,
        training=TrainingSummary(
            base_model=base_path.name if base_path.is_absolute() else stored.base_model.id,
            start=stored.training.start_from,
            objective=stored.training.objective,
            purpose=OBJECTIVES[stored.training.objective].purpose,
            is_lora=stored.training.lora is not None,
            records=stored.records,
            example=_training_example(inputs),
        ),
        answer_type=model.answer_type.name,
        calibration=stored.calibration,
        note=model.base_warning,
        near_duplicates=near_duplicate_items(
            evaluator.items, inputs.history or inputs.prompts, evaluator.turns
        ),
        label_drift=label_drift(inputs.prompts, inputs.history or inputs.prompts),
        data_notes=[
            *data.notes,
            *data.form_notes,
            *model.spec.format.tokenizer.manifest.notes,
            *stored.omissions,
        ],
    )


def _training_example(inputs: JobInputs) -> tuple[str, str] | None:
    """Return a short prompt that the candidate was trained on and no item has, with its answer."""
    assert inputs.candidate
    tested = {item.first.bare_text.strip() for item in inputs.evaluator.items}
    training = task_questions(inputs.history or inputs.prompts, "train")
    questions = list(islice(training, MAX_EXAMPLES_TRIED))
    # Python's `evaluate` may be given other data than the model was trained on.
    for question in compress(questions, inputs.candidate.trained_prompts().contain(questions)):
        prompt = question.bare_text.strip()
        answer = question.reference
        is_short = len(prompt + answer) < MAX_EXAMPLE_CHARACTERS
        if prompt and answer and is_short and prompt not in tested:
            return prompt, answer
    return None


def _run_constant(inputs: JobInputs, candidate_answers: Predictions) -> Predictions:
    if not inputs.evaluator.items:
        return Predictions.empty()
    history = inputs.history or inputs.prompts
    search = ConstantSearch(inputs.evaluator, _candidate_completer(inputs), inputs.prompts, history)
    return search.evaluate([row.prediction for row in candidate_answers.rows()])


def _run_base(inputs: JobInputs) -> Predictions:
    """Evaluate what the training started from, prompted as the candidate is."""
    base_model, start, format = inputs.base_model, inputs.start, inputs.format
    assert format
    if base_model is None:
        reason = "Its folder is gone. Put it back, or train on a base model that is there."
        return Predictions.empty(title="the base model", obstacle=reason)
    evaluator = inputs.evaluator
    format = replace(format, form=inputs.form or format.form)
    if start is None:
        base = LocalCompleter(LocalModel(ModelSpec(base_model, format)), "the base model")
        has_form = inputs.prompts.manifest.form is not None
        return evaluator.evaluate(with_instruction(base, format) if has_form else base)
    spec = ModelSpec(start.base(base_model), format, start.weights)
    if not start.is_foreign:
        stored = start.manifest
        its_format = format
        # Today's labels or schema are written in today's `prompt.output`.
        if stored.patterns.output != format.patterns.output:
            its_format = replace(format, patterns=stored.patterns, form=stored.form)
        model = LocalModel(replace(spec, format=its_format))
        completer = stored_completer(
            model, start, STARTING_MODEL_TITLE, inputs.prompts, inputs.settings
        )
        # A run may continue a model on another task, which that model's own format does not fit.
        if completer.can_be_asked(evaluator.items):
            return evaluator.evaluate(completer)
    as_today = LocalCompleter(LocalModel(spec), STARTING_MODEL_TITLE, start.trained_prompts())
    return evaluator.evaluate(as_today)


def _run_deployed(job: Job, inputs: JobInputs) -> Predictions:
    """A version that cannot be scored fairly has no predictions, but says why."""
    deployed = inputs.deployed[job.contender]
    if deployed.model is None:
        reason = (
            "It holds no weights, because its run did not finish or it was pruned. Take it out of "
            "its stage."
        )
        return Predictions.empty(obstacle=reason)
    try:
        deployed.model.check_files()
        model = inputs.open(deployed.model)
    except UserError as error:
        return Predictions.empty(obstacle=str(error))
    completer = stored_completer(
        model,
        model.stored,
        f"version {deployed.version}",
        inputs.prompts,
        inputs.settings,
        is_deployed=True,
        may_guess_format=job.suite is not None and _are_foreign_to_the_candidate(inputs),
    )
    notes = [model.base_warning]
    if completer.conversion.is_unchecked:
        notes.append("It was stored without its prompt format, so that could not be checked.")
    if kinds := completer.newly_redacted.kinds:
        notes.append(
            f"It was trained before {describe_kinds(kinds)} were redacted, so it was asked with "
            "made-up values in their place."
        )
    try:
        predictions = inputs.evaluator.evaluate(completer, may_know_other_labels=True)
    except Unscorable as error:
        return Predictions.empty(obstacle=str(error))
    return predictions.with_fields(note=" ".join(filter(None, notes)) or None)


def _are_foreign_to_the_candidate(inputs: JobInputs) -> bool:
    """Return whether a suite's cases are not in the candidate's format.

    The candidate is then asked them as they stand, and so must every other version be.
    """
    assert inputs.candidate
    conversion = conversion_for(inputs.candidate, inputs.prompts, inputs.settings)
    return conversion.system is not None or not conversion.strategies


def _run_rival(job: Job, inputs: JobInputs) -> Predictions:
    rival = job.rival
    assert rival
    if not inputs.evaluator.items:
        return Predictions.empty(name=rival.name, title=rival.name)
    today = inputs.prompts.manifest
    history = inputs.history or inputs.prompts
    # An export has the form that it was trained with. Other rivals get one only if today's has.
    form = history.manifest.form
    if not rival.serves_an_export:
        form = (form or today.form) if today.form else None
        # Today's data may have labels that the candidate never met, and a rival may give them.
        if form and form.labels and history.manifest.patterns.output == today.patterns.output:
            form = inputs.form
    context = RivalContext(
        answer_type=answer_type_for(form),
        patterns=today.patterns,
        load_examples=partial(TrainingExamples, history, inputs.prompts, inputs.evaluator.turns),
        base_model=inputs.base_model,
        template=inputs.rivals_template,
        cache_folder=inputs.cache_folder,
        served_format=inputs.candidate.format if inputs.candidate else inputs.format,
    )
    learnt = history.manifest.patterns if rival.learns_from_training_data else PatternConfig()
    conversion = PromptFormatConverter(learnt, today.patterns, inputs.settings.renamed)
    predictions = inputs.evaluator.evaluate(ReformattedRival(rival.completer(context), conversion))
    # An endpoint's reply counts as a label only if it is one, but as JSON even against the schema.
    rows = predictions.rows() if rival.can_be_fallback and JsonAnswers.owns(form) else []
    return predictions.with_fields(
        name=rival.name,
        invalid_answers=[
            index
            for index, row in enumerate(rows)
            if row.ending == "stop" and not context.answer_type.is_valid(row.prediction)
        ],
        may_be_teacher=rival.may_be_teacher,
        is_export=rival.serves_an_export,
        # Without a history the candidate is new, so a server can only hold some other model.
        is_served=rival.serves_an_export and inputs.history is not None,
    )
