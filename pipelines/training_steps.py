"""Wire the steps from the data to a trained model."""

from pathlib import Path
from typing import Any
from uuid import UUID

from zenml.client import Client

from steps.cascade import check_cascade
from steps.preparation import (
    generate_prompts,
    load_data,
    load_suite,
    load_tokenizer,
    tokenize_prompts,
)
from steps.training import finetune
from trunktune.answers.decoding import limit_to_store
from trunktune.config import (
    Config,
    EncodingConfig,
    ModelSource,
    PatternConfig,
    SourceConfig,
    TemplateConfig,
)
from trunktune.flow.derived import objective_of, suites_of, table_columns, training_rewards
from trunktune.models.identity import folder_stamp
from zenml_glue.caching import files_fingerprint, scorers_fingerprint
from zenml_glue.run_options import cases_step


def prompts_and_traits(config: Config, test_only: bool = False) -> tuple[Any, Any]:
    data = config.data
    # What a URL or the Hub holds today is known only by reading it.
    is_local = all(Path(address).is_absolute() for address in data.addresses)
    step = load_data if is_local else load_data.with_options(enable_cache=False)
    dataset, traits = step(
        data,
        table_columns(config),
        files_fingerprint(data.addresses),
        test_only,
        needs_answers=objective_of(config).needs_answers,
    )
    patterns = config.prompt.only(PatternConfig)
    prompts = generate_prompts(
        dataset, patterns, data.leaves_only, config.answers, data.max_bad_fraction
    )
    return prompts, traits


def suite_cases(config: Config) -> dict[str, Any]:
    """Wire a step that loads each suite, and return their outputs by the suites' names."""
    cases = {}
    for name, suite in suites_of(config).items():
        step = load_suite if suite.is_local else load_suite.with_options(enable_cache=False)
        cases[name] = step(
            name,
            suite.only(SourceConfig),
            suite.metric,
            config.prompt.only(PatternConfig),
            config.evaluation.source_column,
            files_fingerprint([suite.source]),
            suite.turns,
            config.answers.type,
            config.data.redact,
            id=cases_step(name),
        )
    return cases


class TrainingSteps:
    """The constructor wires the steps up to the tokens, and `finetune` wires the training.

    A sweep's trials and a normal run both use it, so that they share the cache.
    """

    def __init__(self, config: Config, start_id: UUID | None) -> None:
        self.config = config
        self.base_stamp = folder_stamp(config.base_model.id)
        self.start = Client().get_artifact_version(start_id) if start_id else None
        self.prompts, traits = prompts_and_traits(config)
        self.cases = suite_cases(config)
        self.tokenizer = load_tokenizer(
            traits,
            self.start,
            config.base_model.only(ModelSource),
            config.prompt.only(TemplateConfig),
            self.base_stamp + files_fingerprint([config.prompt.template]),
        )
        self.tokens = tokenize_prompts(
            self.prompts,
            self.tokenizer,
            config.prompt.only(EncodingConfig),
            config.data.escapes,
            config.training.objective,
            config.training.batch_size,
            config.seed,
            list(self.cases.values()),
        )

    def check_cascade(self, after: Any) -> Any:
        """Wire the check that a fallback needs, and return what the next step must wait for."""
        if self.config.serving.fallback is None:
            return after
        base_model = self.config.base_model.only(ModelSource)
        check_cascade(self.tokens, self.start, base_model, id="check_cascade", after=after)
        return "check_cascade"

    def finetune(self, after: Any) -> Any:
        rewards = training_rewards(self.config)
        return finetune(
            self.tokens,
            self.tokenizer,
            self.start,
            self.config.base_model,
            self.config.training,
            rewards,
            self.config.seed,
            self.base_stamp + scorers_fingerprint([], rewards),
            max_new_tokens=limit_to_store(self.config.evaluation.max_new_tokens),
            after=after,
        )
