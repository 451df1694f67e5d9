"""Check a config against the active stack, since ZenML silently ignores what does not fit."""

import logging
import os
import shutil
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import urlsplit

from zenml.client import Client
from zenml.enums import ExecutionMode
from zenml.orchestrators import ContainerizedOrchestrator

import trunktune
from trunktune.config import Config
from trunktune.errors import UserError
from trunktune.export.destination import check_writable_folder
from trunktune.export.overlap import local_folder
from trunktune.flow.config_file import ConfigFile
from trunktune.runtime.buckets import check_gcsfs_version
from trunktune.runtime.local_files import scratch_folder
from zenml_glue.private import limit_code_upload
from zenml_glue.redacted_uploads import upload_redacted_data
from zenml_glue.run_options import secret_id
from zenml_glue.training_watcher import TRACKERS
from zenml_glue.uploads import check_data_folders, local_files, upload_local_files

logger = logging.getLogger(__name__)

SOURCE_ROOT = Path(__file__).parents[1]
_PIPELINE = "the pipeline"
_FLAVORS_THAT_READ_GPU_COUNT = ("vertex", "kubeflow", "modal", "tekton")


def check_stack(file: ConfigFile) -> None:
    """Warn about what the stack will ignore or cannot reach, and refuse what it cannot run.

    For a remote run from an installed wheel, this reruns the command and does not return.
    """
    stack = _active_stack()
    check_gcsfs_version(stack.artifact_store.path)
    runs_remotely = is_remote(file)
    is_wheel = SOURCE_ROOT.name == "_app"
    if runs_remotely and is_wheel:
        _rerun_from_a_checkout()
    limit_code_upload(_is_code)

    warnings = list(_ignored_setting_warnings(file, stack))
    if runs_remotely:
        warnings += _unreachable_path_warnings(file.parameters, stack)
    for warning in warnings:
        logger.warning(warning)

    for name, options in _options_by_scope(file).items():
        if options.get("step_operator") and not stack.step_operator:
            raise UserError(
                f"The config runs {name} on a step operator, but the stack {stack.name} has none. "
                "Choose another stack with `zenml stack set`, or remove step_operator from the "
                "config."
            )
        for secret in options.get("secrets") or []:
            secret_id(secret)


def is_remote(file: ConfigFile) -> bool:
    """Return whether any step runs in a container, without the files of this machine."""
    if any(options.get("step_operator") for options in _options_by_scope(file).values()):
        return True
    return isinstance(_active_stack().orchestrator, ContainerizedOrchestrator)


def check_export_is_reachable(destination: str, file: ConfigFile) -> None:
    """Refuse a local folder that the step `promote` cannot write to, or would write in its pod."""
    if local_folder(destination) is None:
        return
    scopes = _options_by_scope(file)
    has_operator = any(scopes.get(name, {}).get("step_operator") for name in (_PIPELINE, "promote"))
    if has_operator or isinstance(_active_stack().orchestrator, ContainerizedOrchestrator):
        raise UserError(
            f"promotion.export_to: {destination} is on this machine, but the export would be "
            "written in a remote container, and be lost with it. Name a URL such as "
            "s3://bucket/model, or remove the key and run `export` afterwards."
        )
    check_writable_folder(destination)


def failure_options() -> dict[str, str]:
    """Relax the pipelines' "stop at the first failure", which many orchestrators cannot promise."""
    if ExecutionMode.FAIL_FAST in _active_stack().orchestrator.supported_execution_modes:
        return {}
    return {"execution_mode": ExecutionMode.CONTINUE_ON_FAILURE.value}


def upload_if_remote(file: ConfigFile, config: Config, test_only: bool = False) -> Config:
    """Return a config that the steps can read. On a remote stack, local files become artifacts.

    `test_only` is what the pipeline will load the data with.
    """
    names = [Path(path).name for path in local_files(config)]
    if not names or not is_remote(file):
        return config
    logger.warning(f"Uploading a snapshot of {', '.join(names)} to the artifact store.")
    if config.data.redact:
        logger.warning("The data is first loaded and redacted on this machine.")
        config = upload_redacted_data(config, test_only)
    for note in check_data_folders(config):
        logger.warning(note)
    return upload_local_files(config)


def _active_stack() -> Any:
    try:
        return Client().active_stack
    except ImportError as error:
        raise UserError(f"The active stack needs a library that is missing: {error}") from None


def _options_by_scope(file: ConfigFile) -> dict[str, dict[str, Any]]:
    """Return the ZenML options of the pipeline and of each step, by their name in messages."""
    steps = file.run_options.get("steps") or {}
    return {_PIPELINE: file.run_options} | {name: step or {} for name, step in steps.items()}


def _ignored_setting_warnings(file: ConfigFile, stack: Any) -> Iterator[str]:
    scopes_by_key = defaultdict(list)
    for name, options in _options_by_scope(file).items():
        for key in _ignored_keys(options, stack):
            scopes_by_key[key].append(name)
    for key, names in scopes_by_key.items():
        yield (
            f"The stack {stack.name}, with its {stack.orchestrator.flavor} orchestrator, ignores "
            f"the {key} settings of {', '.join(names)}. They will not get any GPU that these "
            "settings ask for."
        )
    tracker = stack.experiment_tracker
    if tracker and tracker.flavor not in TRACKERS:
        yield (
            f"Training curves are logged only to {' or '.join(TRACKERS)}, so the stack's "
            f"{tracker.flavor} tracker will get none."
        )


def _ignored_keys(options: dict[str, Any], stack: Any) -> Iterator[str]:
    """Yield the keys under one step's or the pipeline's `settings` that the stack will not read."""
    components = {f"{component.type}.{component.flavor}" for component in stack.all_components}
    runner = stack.orchestrator
    if options.get("step_operator") and stack.step_operator:
        runner = stack.step_operator
    for key, settings in (options.get("settings") or {}).items():
        # A component's key is `type.flavor`, with an optional `:name` after it.
        if "." in key and key.partition(":")[0] not in components:
            yield key
        asks_for_gpus = key == "resources" and (settings or {}).get("gpu_count")
        if asks_for_gpus and runner.flavor not in _FLAVORS_THAT_READ_GPU_COUNT:
            yield "resources.gpu_count"


def _unreachable_path_warnings(config: Config, stack: Any) -> Iterator[str]:
    folders = [config.base_model.id, *(reward.model for reward in config.rewards)]
    for folder in folders:
        if folder and Path(folder).is_absolute():
            yield f"Remote steps cannot reach {folder} unless that path is mounted for them."

    store = urlsplit(stack.artifact_store.path)
    for source in config.data.sources:
        url = urlsplit(source.source)
        is_in_a_bucket = "://" in source.source and not url.scheme.startswith("http")
        if url.scheme == "file" or url.hostname in ("localhost", "127.0.0.1", "::1"):
            yield f"Remote steps cannot reach {source.source}, which is on this machine."
        elif is_in_a_bucket and (url.scheme, url.netloc) != (store.scheme, store.netloc):
            yield (
                f"{source.source} is outside the artifact store's bucket, so remote steps cannot "
                "reach it without credentials of their own. Give them those in a ZenML secret."
            )


def _is_code(name: PurePath) -> bool:
    """Return whether remote steps need this file. A checkout may also hold data and secrets."""
    if any(part.startswith(".") for part in name.parts):
        return False
    return name.suffix == ".py" or name.parts[0] == "trunktune"


def _rerun_from_a_checkout() -> None:
    """Copy the installed code into the layout of a checkout, rerun the command there, and exit.

    ZenML uploads only the source root. A wheel's source root lacks the library, and may lie in a
    folder that git ignores.
    """
    checkout = scratch_folder()
    ignore = shutil.ignore_patterns("_app", "__pycache__")
    shutil.copytree(SOURCE_ROOT, checkout, ignore=ignore, dirs_exist_ok=True)
    shutil.copytree(Path(trunktune.__file__).parent, checkout / "trunktune", ignore=ignore)
    command = [sys.executable, "-P", "-m", "trunktune", *sys.argv[1:]]
    sys.exit(subprocess.call(command, env=os.environ | {"PYTHONPATH": str(checkout)}))
