"""Open ZenML's store. A command does so before it imports any module that loads ZenML."""

import logging
import os
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cli.options import ROOT
from cli.terminal import TerminalHandler, say

if TYPE_CHECKING:
    from trunktune.contenders.model import Model
    from trunktune.flow.config_file import ConfigFile

# ZenML reads these as it is imported.
os.environ.setdefault("ZENML_ANALYTICS_OPT_IN", "false")
os.environ.setdefault("ZENML_ENABLE_RICH_TRACEBACK", "false")
os.environ.setdefault("ZENML_DISABLE_STEP_NAMES_IN_LOGS", "true")


@cache
def open_store() -> Any:
    """Return ZenML's client. This runs once, as a second handler would print each line twice."""
    from zenml.client import Client

    from trunktune.metrics.user_files import LOG_FOLDER_VARIABLE
    from zenml_glue.private import (
        ZenMLConsoleHandler,
        get_global_config_directory,
        never_activate,
        set_custom_source_root,
    )
    from zenml_glue.registry import local_lock

    if "ZENML_LOGGING_VERBOSITY" not in os.environ:
        root = logging.getLogger()
        root.handlers = [
            handler for handler in root.handlers if not isinstance(handler, ZenMLConsoleHandler)
        ]
        root.addHandler(TerminalHandler())
    set_custom_source_root(str(ROOT))
    os.environ[LOG_FOLDER_VARIABLE] = str(Path(get_global_config_directory(), "opened-files"))
    # Their materializers are unused, and importing their libraries takes a third of a cached run.
    never_activate(("pytorch", "sklearn", "scipy", "pandas", "huggingface"))
    with local_lock("store"):  # Two runs that both find no database would crash in creating it.
        client = Client()
        _ = client.active_stack_model
    return client


def stored_version(file: "ConfigFile", version_name: str | None) -> Any:
    """Return the version that `--version` names, or its default."""
    open_store()
    from zenml_glue.registry import find_version

    return find_version(file.model_name, version_name, file.parameters.stage)


def stored_model(file: "ConfigFile", version_name: str | None) -> "Model":
    """Return that version as a model that answers, and say which version it is."""
    version = stored_version(file, version_name)
    from trunktune.contenders.model import Model
    from zenml_glue.registry import adapter_of

    say(f"Version {version.name} of {file.model_name}.", "dim")
    config = file.parameters
    model = Model(
        adapter_of(version).load().path,
        precision=config.base_model.precision,
        device=config.base_model.device,
    )
    # A lower limit only saves time in evaluation, and must not truncate answers here.
    model.token_limit = max(model.token_limit, config.evaluation.max_new_tokens or 0)
    return model
