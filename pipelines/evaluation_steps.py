"""Wire the job list into steps, for both the training and the evaluation pipeline."""

from pathlib import Path
from typing import Any

from steps.cascade import store_cascade
from steps.evaluation import (
    evaluate_base,
    evaluate_incumbent,
    evaluate_rival,
    evaluate_suite,
    evaluate_tuned,
    validate_fallback,
    validate_tuned,
)
from steps.judging import check_judge, judge_answers
from steps.preparation import find_slices
from steps.promotion import compare
from trunktune.answers import ANSWER_TYPES
from trunktune.config import (
    BaseModelConfig,
    Config,
    EncodingConfig,
    EvaluationSettings,
    TemplateConfig,
    without_price,
)
from trunktune.contenders.contender import DEPLOYED
from trunktune.contenders.response_cache import hash_json
from trunktune.contenders.rivals import rival_for
from trunktune.flow.derived import cascade_settings, evaluation_settings, rival_prices
from trunktune.flow.jobs import (
    BASE_STEP,
    CANDIDATE_STEP,
    CANDIDATE_VALIDATION_STEP,
    DEPLOYED_STEP,
    FALLBACK_VALIDATION_STEP,
    Job,
    jobs_by_step,
    list_jobs,
    rival_step,
)
from trunktune.models.identity import folder_stamp
from zenml_glue.caching import files_fingerprint, scorers_fingerprint


class EvaluationSteps:
    """The constructor wires the steps that need no candidate, and the methods wire the rest.

    `after` is the step that last checks the data, and `self.ready` lists the steps that must pass
    before a model is evaluated or trained. For a stored candidate, `trained_on` is its prompts
    artifact, and `is_new_data` says that today's prompts are all test data, so that baselines must
    learn from `trained_on`. The base model and a served export are asked with the candidate's
    `tokenizer`.
    """

    def __init__(
        self,
        config: Config,
        prompts: Any,
        cases: dict[str, Any],
        base_model: BaseModelConfig,
        tokenizer: Any,
        after: Any = None,
        trained_on: Any = None,
        is_new_data: bool = False,
    ) -> None:
        self.config = config
        self.prompts = prompts
        self.base_model = base_model
        self.trained_on = trained_on
        self.tokenizer = tokenizer
        self.history = trained_on if is_new_data else None
        self.settings = evaluation_settings(config)
        self.jobs = jobs_by_step(list_jobs(config, DEPLOYED))
        self.base_stamp = folder_stamp(base_model.id)
        self.metrics_stamp = scorers_fingerprint(self.settings.metrics, self.settings.rewards)

        self.cases = cases
        self.slices = None
        if config.evaluation.slice_by:
            self.slices = find_slices(prompts, config.evaluation.slice_by, self._sampling)
        self.rivals: dict[str, Any] = {}
        self.validation: list[Any] = []
        self.ready = self._connect_rivals(after)

    def _connect_rivals(self, after: Any) -> list[Any]:
        """Wire the rivals and the judge's check, and return the steps that a model waits for.

        The dashboard draws an edge for each wait, so only slow or paid steps wait, and only for
        what they do not already follow.
        """
        config = self.config
        rivals = {name: rival_for(name, rival) for name, rival in config.evaluation.rivals.items()}
        endpoints = [name for name, rival in rivals.items() if rival.config.endpoint]
        slow = [name for name, rival in rivals.items() if rival.loads_base_model] + endpoints
        for name in rivals:
            if name not in slow:
                self.rivals[name] = self._rival(name, after=[])
        # These quick steps read only the prompts, so they run no later than `after` does.
        quick_steps = [*self.rivals.values(), *filter(None, [self.slices])]
        checks = [after] if after else quick_steps
        if config.evaluation.judge:
            check_judge(
                without_price(config.evaluation.judge), self._training_stamp(), id="check_judge"
            )
            checks.append("check_judge")
        for name in slow:
            self.rivals[name] = self._rival(name, after=checks)

        last_steps = {name: rival_step(name) for name in endpoints}
        if jobs := self.jobs.get(FALLBACK_VALIDATION_STEP):
            # The fallback's first step may drop its cached responses, so this one waits for that.
            name = jobs[0].contender.name
            self.validation.append(
                validate_fallback(
                    jobs,
                    self._validated,
                    config.rivals_template,
                    self.settings,
                    after=rival_step(name),
                )
            )
            last_steps[name] = FALLBACK_VALIDATION_STEP
        return list(last_steps.values()) or checks

    def base(self, start: Any, encoding: EncodingConfig, escapes: bool, after: Any) -> Any:
        # A fully trained model may have outlived its base's folder. That is decided here, because
        # a remote step that merely cannot reach the folder must fail, and not be cached.
        is_gone = Path(self.base_model.id).is_absolute() and not self.base_stamp
        return evaluate_base(
            self.jobs[BASE_STEP],
            self.prompts,
            self.history,
            self.tokenizer,
            start,
            None if is_gone else self.base_model,
            encoding,
            escapes,
            self.settings,
            self.base_stamp + self.metrics_stamp,
            after=after,
        )

    def candidate(self, adapter: Any, after: Any = None) -> Any:
        return evaluate_tuned(
            self.jobs[CANDIDATE_STEP],
            self.prompts,
            adapter,
            self.history,
            self.settings,
            self.base_stamp + self.metrics_stamp,
            after=after,
        )

    def compare(
        self, adapter: Any, start: Any, base: Any, tuned: Any, staged: Any, versions_met: Any
    ) -> Any:
        """Wire the deployed versions, the suites and the judge, and return the report."""
        incumbent = evaluate_incumbent(
            self.jobs[DEPLOYED_STEP],
            staged,
            self.prompts,
            self.history,
            self.settings,
            self.metrics_stamp,
        )
        suites = [
            self._suite(jobs, adapter, start, staged)
            for jobs in self.jobs.values()
            if jobs[0].suite
        ]
        validation = list(self.validation)
        if jobs := self.jobs.get(CANDIDATE_VALIDATION_STEP):
            stamp = self.base_stamp + self.metrics_stamp
            validation.append(validate_tuned(jobs, self._validated, adapter, self.settings, stamp))
        rivals = [self.rivals[name] for name in self.config.evaluation.rivals]
        predictions = {"base": base, "tuned": tuned, "incumbent": incumbent, "rivals": rivals}
        judgements = None
        if judge := self.config.evaluation.judge:
            judgements = judge_answers(
                self.prompts,
                **predictions,
                judge=without_price(judge),
                template=self.config.rivals_template,
                settings=self._sampling,
            )
        return compare(
            **predictions,
            versions_met=versions_met,
            rule=self.config.promotion,
            seed=self.config.seed,
            suites=suites,
            slices=self.slices,
            judgements=judgements,
            validation=validation,
            fallback=cascade_settings(self.config),
            prices=rival_prices(self.config),
        )

    def store_cascade(self, report: Any) -> Any:
        """Wire the step that gives the version its cascade, if the config has a fallback."""
        config = self.config
        if config.serving.fallback is None:
            return None
        rival = without_price(config.evaluation.rivals[config.serving.fallback])
        return store_cascade(report, self.prompts, rival, config.rivals_template, self.settings)

    @property
    def _validated(self) -> Any:
        """The prompts that have a validation split. The training run cached the answers to them."""
        return self.prompts if self.history is None else self.history

    @property
    def _sampling(self) -> EvaluationSettings:
        """Only those settings that decide which items are asked."""
        settings = self.settings
        return EvaluationSettings(
            turns=settings.turns, max_examples=settings.max_examples, seed=settings.seed
        )

    def _training_stamp(self) -> str:
        """Return a hash that changes with each new training, before which the judge is checked."""
        config = self.config
        files = files_fingerprint(config.data.addresses)
        sections = (config.base_model, config.data, config.prompt, config.training)
        return hash_json([files, config.seed, *(part.model_dump_json() for part in sections)])

    def _rival(self, name: str, after: list[Any]) -> Any:
        jobs = self.jobs[rival_step(name)]
        rival = jobs[0].rival
        assert rival
        config = self.config
        step = evaluate_rival
        if rival.config.endpoint:  # Another model may answer under its name by now.
            step = evaluate_rival.with_options(enable_cache=False)
        history = None
        if rival.serves_an_export:
            history = self.trained_on
        elif rival.learns_from_training_data or ANSWER_TYPES[config.answers.type].is_constrained:
            history = self.history
        base_model = config.base_model if rival.loads_base_model else None
        model_stamp = folder_stamp(base_model.id) if base_model else ""
        return step(
            jobs,
            self.prompts,
            history,
            self.tokenizer if rival.serves_an_export else None,
            base_model,
            config.rivals_template if rival.is_prompted else TemplateConfig(),
            self.settings,
            self.metrics_stamp + model_stamp,
            id=jobs[0].step,
            after=after,
        )

    def _suite(self, jobs: list[Job], adapter: Any, start: Any, staged: Any) -> Any:
        suite = jobs[0].suite
        assert suite
        # A suite that asks the candidate alone stays cached when a stage changes.
        asks_others = len(jobs) > 1
        return evaluate_suite(
            jobs,
            self.cases[suite.name],
            staged if asks_others else None,
            adapter,
            start if asks_others else None,
            self.settings,
            self.base_stamp + scorers_fingerprint([str(suite.rule.metric)], self.settings.rewards),
            id=jobs[0].step,
        )
