"""Read a config file, with the command line's changes, into a checked `Config`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import ValidationError

from trunktune.config import Config, SourceConfig
from trunktune.data.addresses import is_hub_id, is_url
from trunktune.errors import UserError, suggestion
from trunktune.flow.config_checks import check_config
from trunktune.flow.included_files import TEXT_FILE_KEYS, include_files, names_schema_file
from trunktune.metrics.user_functions import is_user_function
from trunktune.prompts.template_sources import BUILT_IN_TEMPLATES

MAX_VALUES = 100_000
MAX_ERRORS_SHOWN = 5
# `--set` takes these as plain text, since YAML reads `{target}` or `Note: be brief` as a mapping.
_TEXT_KEYS = {
    "prompt.system",
    "prompt.input",
    "prompt.output",
    "base_model.revision",
    "evaluation.judge.criteria",
}
# These hold strings, though YAML reads `010` as 8, `1.10` as 1.1, `12:30` as 750 and `no` as false.
_STRING_KEYS = ("labels", "revision")
_METRIC_KEYS = {
    "evaluation.metrics",
    "promotion.metric",
    "rewards.metric",
    "evaluation.suites.*.metric",
}
_MODEL_KEYS = {"base_model.id", "rewards.model", "training.start_from"}
_SOURCE_KEYS = {"data.source", "data.mix.source", "evaluation.suites.*.source"}
_PATH_KEYS = {
    *_MODEL_KEYS,
    *_SOURCE_KEYS,
    *("data.corrections", "prompt.template", "promotion.export_to", "serving.log"),
}
_INCLUDED_FILE_KEYS = {f"{key}.file" for key in TEXT_FILE_KEYS}
# Setting one of these on the command line removes the other.
_ALTERNATIVE_KEYS = {"training.epochs": "max_steps", "training.max_steps": "epochs"}
_SECRET_IN_URL = re.compile(
    r"://[^/@]*:[^/@]*@|[?&][\w-]*(sig|signature|token|key)=", re.IGNORECASE
)


RequiredFiles = Literal["all", "all but the data", "none"]
"""Which of the files that a config names must exist. A stored model needs none of them."""


@dataclass(frozen=True)
class ConfigFile:
    """`run_options` is the rest of the file, which is ZenML's run configuration.

    `included_files` are the files whose text was read into `parameters`.
    """

    path: Path
    parameters: Config
    run_options: dict[str, Any]
    data_is_replaced: bool
    included_files: tuple[Path, ...] = ()

    @property
    def model_name(self) -> str:
        model = self.run_options.get("model")
        return str(model.get("name", self.path.stem) if isinstance(model, dict) else self.path.stem)


def read_config(
    path: Path,
    changes: Sequence[str] = (),
    data: str | None = None,
    required: RequiredFiles = "all",
    default_source: str | None = None,
) -> ConfigFile:
    """`data` replaces `data.source`, and `default_source` stands in if the config names none."""
    try:
        document = _parse_yaml(path.read_text(encoding="utf-8-sig"), path.name)
    except (OSError, UnicodeError) as error:
        raise UserError(f"Cannot read the config {path}: {error}") from None
    if not isinstance(document, dict) or not isinstance(document.get("parameters"), dict):
        keys = [str(key) for key in document] if isinstance(document, dict) else []
        raise UserError(
            f"{path.name} needs a `parameters:` section with base_model.id and data.source. "
            f"It has: {', '.join(keys) or 'no keys'}."
        )
    given = document.pop("parameters")
    folder = path.resolve().parent
    parameters = _changed_parameters(given, folder, changes, data, default_source)
    included_files = include_files(parameters, must_exist=required != "none")
    config = _checked_config(parameters, path.name, required)
    return ConfigFile(path, config, document, data is not None, tuple(included_files))


def parse_parameters(
    given: dict[str, Any],
    folder: Path,
    changes: Sequence[str],
    name: str,
    required: RequiredFiles = "all",
    default_source: str | None = None,
) -> Config:
    """Paths in `given` start from `folder`. Error messages call the config `name`."""
    parameters = _changed_parameters(given, folder, changes, None, default_source)
    include_files(parameters, must_exist=required != "none")
    return _checked_config(parameters, name, required)


def _changed_parameters(
    given: dict[str, Any],
    folder: Path,
    changes: Sequence[str],
    data: str | None,
    default_source: str | None,
) -> dict[str, Any]:
    """Return a copy of `given` that has absolute paths, and the command line's changes."""
    parameters = resolve_paths(given, folder)
    if data is not None:
        _drop_split_of_replaced_source(parameters.get("data"), data)
    for change in changes:
        _set_key(parameters, *_parse_change(change))
    if data is not None:
        _set_key(parameters, "data.source", data)
    section = parameters.get("data") or {}
    if default_source and isinstance(section, dict) and section.get("source") is None:
        parameters["data"] = section | {"source": default_source}
    return parameters


def _checked_config(parameters: dict[str, Any], name: str, required: RequiredFiles) -> Config:
    try:
        config = Config.model_validate(parameters)
    except ValidationError as error:
        raise UserError(f"{name}: " + "\n".join(validation_messages(error))) from None
    check_config(config, name)
    _check_paths(config, required)
    return config


def validation_messages(error: ValidationError) -> Iterator[str]:
    """Yield a line with the key and the cause for each of pydantic's first few errors."""
    for problem in error.errors()[:MAX_ERRORS_SHOWN]:
        key = ".".join(str(part) for part in problem["loc"] if "[" not in str(part))
        message = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "missing":
            message = "is required."
        elif problem["type"] == "model_type":
            message = f"should hold keys and values, not {problem['input']!r:.60}."
        elif problem["type"] == "string_type":
            message = "should be text. Put it in quotes, especially if it has {braces} or a colon."
        elif problem["type"] != "value_error":
            message += f", not {problem['input']!r:.60}."
        yield f"{key}: {message}" if key else message


class _ConfigLoader(yaml.SafeLoader):
    """Refuse a repeated key, and read the values of `_STRING_KEYS` as strings."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        seen = set()
        for key, value in node.value:
            if key.value in _STRING_KEYS:
                _tag_as_strings(value)
            if str(key.value) in seen:
                problem = f"'{key.value}' is set twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


# YAML 1.1 reads 2e-3 as text.
_ConfigLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
)


def _tag_as_strings(node: yaml.Node) -> None:
    items = node.value if isinstance(node, yaml.SequenceNode) else [node]
    for item in items:
        if item.tag.endswith((":int", ":float", ":bool")):
            item.tag = "tag:yaml.org,2002:str"


def _parse_yaml(text: str, name: str, as_strings: bool = False) -> Any:
    try:
        loader = _ConfigLoader(text)
        node = loader.get_single_node()
        if node is None:
            return None
        if as_strings:
            _tag_as_strings(node)
        document = loader.construct_document(node)
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{name} is not valid YAML: {error}") from None
    # Aliases can make a few lines stand for an endless document, so its values are counted.
    values = [document]
    for value in values:
        if isinstance(value, dict | list):
            values += value.values() if isinstance(value, dict) else value
        if len(values) > MAX_VALUES:
            raise UserError(f"{name} has more than {MAX_VALUES:,} values. Remove its aliases.")
    return document


def _parse_change(change: str) -> tuple[str, Any]:
    """Return the key and the value of one `--set`."""
    key, equals, text = change.partition("=")
    if not equals:
        raise UserError(f"--set {change}: write KEY=VALUE, as in training.max_steps=10.")
    key = key.strip().removeprefix("parameters.")
    names_file = key in TEXT_FILE_KEYS and text.startswith("{file: ")
    if key in _TEXT_KEYS and text != "null" and not text.startswith('"') and not names_file:
        return key, text
    return key, _parse_yaml(text, f"--set {key}", key.rpartition(".")[2] in _STRING_KEYS)


def _set_key(parameters: dict[str, Any], key: str, value: Any) -> None:
    """Set a value from the command line, whose paths start from the working directory."""
    *section_names, last_name = key.split(".")
    section = parameters
    for name in section_names:
        if not isinstance(section.get(name), dict):
            section[name] = {}
        section = section[name]
    section[last_name] = resolve_paths(value, Path.cwd(), key)
    if key in _ALTERNATIVE_KEYS:
        section.pop(_ALTERNATIVE_KEYS[key], None)


def _drop_split_of_replaced_source(section: Any, new_source: str) -> None:
    """`data.split` names the files of the config's own source, which another source lacks."""
    new_source = resolve_paths(new_source, Path.cwd(), "data.source")
    if isinstance(section, dict) and section.get("source") != new_source:
        section.pop("split", None)


def resolve_paths(value: Any, folder: Path, key: str = "") -> Any:
    """Return the value of `key` with every path in it made absolute, starting from `folder`."""
    if isinstance(value, list):
        return [resolve_paths(item, folder, key) for item in value]
    if isinstance(value, dict) and key == "promotion.floors":  # Its keys are metrics.
        return {resolve_paths(name, folder, "promotion.metric"): value[name] for name in value}
    if isinstance(value, dict):
        return {
            name: resolve_paths(item, folder, f"{key}.{name}".lstrip("."))
            for name, item in value.items()
        }
    if isinstance(value, str | Path) and value:
        key = re.sub(r"^(evaluation\.(suites|rivals))\.[^.]+", r"\1.*", key)
        return _resolve_text(str(value), folder, key)
    return value


def _resolve_text(text: str, folder: Path, key: str) -> str:
    if key in _METRIC_KEYS and is_user_function(text):
        file, _, function = text.rpartition(":")
        return f"{(folder / Path(file).expanduser()).resolve()}:{function}"
    if names_schema_file(key, text) or key in _INCLUDED_FILE_KEYS:
        return str(folder / Path(text).expanduser())
    if key not in _PATH_KEYS:
        return text
    path = folder / Path(text).expanduser()
    # A link keeps its name, which tells the kind of file: caches and DVC name its target by a hash.
    path = path.parent.resolve() / path.name if path.is_file() else path.resolve()
    if key in _MODEL_KEYS:
        is_path = path.is_dir()
    elif key in _SOURCE_KEYS:
        is_path = not is_url(text) and (path.exists() or not is_hub_id(text))
    elif key == "prompt.template":
        is_path = text not in BUILT_IN_TEMPLATES
    else:
        is_path = not is_url(text)
    return str(path) if is_path else text


def _check_paths(config: Config, required: RequiredFiles) -> None:
    template = config.prompt.template
    if required != "none" and template not in BUILT_IN_TEMPLATES and not Path(template).is_file():
        raise UserError(
            f"prompt.template: {template} is neither a file nor a built-in template. "
            f"{suggestion(Path(template).name, BUILT_IN_TEMPLATES)}"
        )
    if config.promotion and config.promotion.export_to:
        _check_no_secret("promotion.export_to", config.promotion.export_to)
    if required == "all":
        for source in config.data.sources:
            check_source(source)
        for path in config.data.correction_paths:
            check_source(SourceConfig(source=path), "data.corrections")
        for name, suite in config.evaluation.suites.items():
            check_source(suite, f"evaluation.suites.{name}.source")


def check_source(source: SourceConfig, key: str = "data.source") -> None:
    _check_no_secret(key, source.source)
    if source.is_local and not Path(source.source).exists():
        raise UserError(
            f"{key}: {source.source} does not exist. A path in a config starts from the "
            "config's folder, and one on the command line from the working directory."
        )


def _check_no_secret(key: str, address: str) -> None:
    if is_url(address) and _SECRET_IN_URL.search(address):
        raise UserError(
            f"{key} contains a password or a signature, which ZenML would record with the run. "
            "Give credentials through the environment, or use a local copy."
        )
