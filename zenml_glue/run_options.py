"""Check and complete ZenML's part of a config file, in which ZenML ignores most typos."""

import inspect
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from zenml.client import Client
from zenml.config.pipeline_run_configuration import PipelineRunConfiguration
from zenml.enums import ModelStages, StackComponentType

from trunktune.config import Config
from trunktune.contenders.contender import DEPLOYED
from trunktune.errors import UserError, suggestion
from trunktune.flow.config_file import ConfigFile, validation_messages
from trunktune.flow.jobs import BASE_STEP, CANDIDATE_STEP, jobs_by_step, list_jobs, rival_step
from zenml_glue.private import every_flavor, get_general_settings
from zenml_glue.training_watcher import TRACKERS

MAX_MODEL_NAME_LENGTH = 60
"""A run's name has at most this many characters of its model's name."""
_TRIAL_STEPS = ("load_data", "load_tokenizer", "generate_prompts", "tokenize_prompts", "finetune")


def cases_step(suite: str) -> str:
    return f"cases_{suite}"


def step_names(config: Config, trains: bool = True) -> list[str]:
    """Return the names of the steps of the training pipeline, or of the evaluation pipeline."""
    names = ["load_data", "generate_prompts", "find_incumbent", "compare"]
    names += jobs_by_step(list_jobs(config, DEPLOYED))
    names += map(cases_step, config.evaluation.suites)
    if config.evaluation.slice_by:
        names.append("find_slices")
    if config.evaluation.judge:
        names += ["check_judge", "judge_answers"]
    if trains:
        names += ["load_tokenizer", "tokenize_prompts", "finetune", "promote"]
    if trains and config.serving.fallback:
        names += ["check_cascade", "store_cascade"]
    if trains and config.training.needs_data_check:
        names.append("check_training")
    return names


def check_run_options(file: ConfigFile) -> None:
    options = file.run_options
    try:
        _validate(options, PipelineRunConfiguration, "")
        steps = {name: step or {} for name, step in (options.get("steps") or {}).items()}
        _check_keys(steps, step_names(file.parameters), "steps.")
        _check_settings(options, "settings.")
        for name, step in steps.items():
            _check_settings(step, f"steps.{name}.settings.")
        for name, step in steps.items():
            if step.get("parameters"):
                raise UserError(f"steps.{name}.parameters: set these under `parameters:`.")
        version = str((options.get("model") or {}).get("version", ""))
        if version and ("{time}" not in version or version in ModelStages.values()):
            raise UserError(
                "model.version: each run creates a new version. Remove the key, or put "
                "{date}_{time} in the name."
            )
    except UserError as error:
        raise UserError(f"{file.path.name}: {error}") from None


def default_run_name(file: ConfigFile, kind: str) -> str:
    """Return a template that begins with the model's name, which the list of runs shows first."""
    model = re.sub(r"[^\w.-]+", "_", file.model_name)[:MAX_MODEL_NAME_LENGTH]
    return f"{model}-{kind}-{{date}}-{{time}}"


def pipeline_options(file: ConfigFile, trains: bool, no_cache: bool) -> dict[str, Any]:
    """Return the run configuration of the training or evaluation pipeline, without the schedule."""
    names = step_names(file.parameters, trains)
    given = file.run_options.get("steps") or {}
    # Other steps that load a model need the same hardware as the step that evaluates that model.
    inherited = {}
    for job in list_jobs(file.parameters):
        if job.rival and job.split == "validation":  # That step may have the key's secret.
            inherited[job.step] = given.get(rival_step(job.rival.name))
        elif job.suite or job.split == "validation":
            inherited[job.step] = given.get(CANDIDATE_STEP)
        elif job.rival and job.rival.loads_base_model:
            inherited[job.step] = given.get(BASE_STEP)
    options = {key: value for key, value in file.run_options.items() if key != "schedule"}
    options["model"] = {"name": file.model_name} | (options.get("model") or {})
    options["steps"] = {
        name: dict(step) for name, step in (inherited | given).items() if name in names and step
    }
    tracker = Client().active_stack.experiment_tracker
    if trains and tracker and tracker.flavor in TRACKERS:
        options["steps"].setdefault("finetune", {}).setdefault("experiment_tracker", tracker.name)
    for section in (options, *options["steps"].values()):
        if section.get("secrets"):
            section["secrets"] = [secret_id(name) for name in section["secrets"]]
        # `true` is the default, but when it is written it also caches steps that must always run.
        if no_cache or section.get("enable_cache"):
            section.pop("enable_cache", None)
    if no_cache:
        options["enable_cache"] = False
    return options


def secret_id(name: str) -> str:
    """Return the id of the secret of exactly this name. ZenML takes any whose name contains it."""
    try:
        secret = Client().get_secret(
            name, allow_partial_name_match=False, allow_partial_id_match=False, hydrate=False
        )
    except KeyError:
        raise UserError(
            f"The ZenML secret {name} does not exist. Create it with `zenml secret create {name} "
            "--interactive`, or remove it from the config's secrets."
        ) from None
    return str(secret.id)


def sweep_tag(model_name: str) -> str:
    return f"sweep:{model_name}"


def trial_options(file: ConfigFile, changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options in which a sweep's trial differs from a run."""
    usual = pipeline_options(file, trains=True, no_cache=False)
    steps = {name: step for name, step in usual["steps"].items() if name in _TRIAL_STEPS}
    if CANDIDATE_STEP in usual["steps"]:
        steps["evaluate_trial"] = usual["steps"][CANDIDATE_STEP]
    return {
        "model": None,
        "run_name": default_run_name(file, "trial"),
        "steps": steps,
        # The dashboard filters by the tag, and shows `extra`.
        "tags": [*(usual.get("tags") or []), sweep_tag(file.model_name)],
        "extra": (usual.get("extra") or {}) | dict(changes),
    }


def _check_settings(options: Mapping[str, Any], prefix: str) -> None:
    """Check the `settings` of the pipeline or of a step. Messages put `prefix` before a key."""
    for key, settings in (options.get("settings") or {}).items():
        if settings_class := _settings_class(key, prefix):
            _validate(settings, settings_class, f"{prefix}{key}.")


def _settings_class(key: str, prefix: str) -> type[BaseModel] | None:
    """Return None for a key such as `orchestrator`, whose meaning depends on the active stack."""
    general = get_general_settings()
    if key in general:
        return general[key]
    component, _, flavor_name = key.partition(":")[0].partition(".")
    _check_keys([component], [*general, *StackComponentType.values()], prefix)
    if not flavor_name:
        return None
    flavors = {flavor.name: flavor for flavor in every_flavor() if flavor.type == component}
    _check_keys([flavor_name], flavors, f"{prefix}{component}.")
    bases = flavors[flavor_name].config_class.__mro__
    return next((base for base in bases if base.__name__.endswith("Settings")), None)


def _validate(given: Any, schema: type[BaseModel], prefix: str) -> None:
    _check_nested_keys(given, schema, prefix)
    try:
        schema.model_validate(given)
    except ValidationError as error:
        raise UserError("\n".join(prefix + line for line in validation_messages(error))) from None


def _check_nested_keys(given: Any, schema: type[BaseModel], prefix: str) -> None:
    if not isinstance(given, Mapping):
        return
    _check_keys(given, schema.model_fields, prefix)
    for key, value in given.items():
        inner = next(_schemas_in(schema.model_fields[key].annotation), None)
        # The keys of these two are the names of components and of artifacts.
        if inner is None or key in ("settings", "outputs"):
            continue
        if key == "steps" and isinstance(value, Mapping):
            for name, step in value.items():
                _check_nested_keys(step, inner, f"{prefix}steps.{name}.")
        else:
            _check_nested_keys(value, inner, f"{prefix}{key}.")


def _schemas_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _schemas_in(argument)


def _check_keys(given: Collection[Any], known: Collection[str], prefix: str) -> None:
    for key in given:
        if key not in known:
            raise UserError(f"unknown key '{prefix}{key}'. {suggestion(str(key), known)}")
