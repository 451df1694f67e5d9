"""Import all of ZenML's undocumented names in one place, where a test notices if one moves."""

from collections.abc import Callable, Iterable
from pathlib import PurePath
from typing import Any

from zenml.artifacts.utils import (
    _get_artifact_store_from_response_or_from_active_stack as artifact_store_of,
)
from zenml.integrations.registry import integration_registry
from zenml.logger import ZenMLConsoleHandler
from zenml.orchestrators.publish_utils import (
    publish_failed_pipeline_run,
    publish_failed_step_run,
    publish_pipeline_run_status_update,
)
from zenml.stack.flavor_registry import FlavorRegistry
from zenml.utils.code_utils import CodeArchive
from zenml.utils.dashboard_utils import get_run_url
from zenml.utils.io_utils import get_global_config_directory
from zenml.utils.pagination_utils import depaginate
from zenml.utils.settings_utils import get_general_settings
from zenml.utils.source_utils import set_custom_source_root

__all__ = [
    "ZenMLConsoleHandler",
    "artifact_store_of",
    "depaginate",
    "every_flavor",
    "filesystem_of",
    "get_general_settings",
    "get_global_config_directory",
    "get_run_url",
    "limit_code_upload",
    "never_activate",
    "publish_failed_pipeline_run",
    "publish_failed_step_run",
    "publish_pipeline_run_status_update",
    "set_custom_source_root",
]

_all_files_of_archive = CodeArchive.get_files


def limit_code_upload(is_wanted: Callable[[PurePath], bool]) -> None:
    """Have ZenML upload only these of the source root's files. It has no setting for that."""

    def get_files(archive: CodeArchive) -> dict[str, str]:
        files = _all_files_of_archive(archive)
        return {name: path for name, path in files.items() if is_wanted(PurePath(name))}

    CodeArchive.get_files = get_files  # type: ignore[method-assign, assignment]


def never_activate(integrations: Iterable[str]) -> None:
    """Stop ZenML from activating these integrations, which would import their libraries."""
    for name in integrations:
        if integration := integration_registry.integrations.get(name):
            integration.activate = lambda: None  # type: ignore[method-assign]


def every_flavor() -> list[Any]:
    registry = FlavorRegistry()
    flavor_classes = (*registry.builtin_flavors, *registry.integration_flavors)
    return [flavor_class() for flavor_class in flavor_classes]


def filesystem_of(artifact_store: Any) -> Any:
    """Return the fsspec file system behind a store in a bucket, or None for a local store."""
    return getattr(artifact_store, "filesystem", None)
