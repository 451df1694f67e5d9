"""The names that ZenML does not document for its users."""

from collections.abc import Iterable
from typing import Any

from zenml.integrations.registry import integration_registry
from zenml.logger import ZenMLConsoleHandler
from zenml.orchestrators.publish_utils import publish_failed_pipeline_run, publish_failed_step_run
from zenml.stack.flavor_registry import FlavorRegistry
from zenml.utils.dashboard_utils import get_run_url
from zenml.utils.io_utils import get_global_config_directory
from zenml.utils.pagination_utils import depaginate
from zenml.utils.settings_utils import get_general_settings
from zenml.utils.source_utils import set_custom_source_root

__all__ = [
    "ZenMLConsoleHandler",
    "depaginate",
    "every_flavor",
    "filesystem_of",
    "get_general_settings",
    "get_global_config_directory",
    "get_run_url",
    "never_activate",
    "publish_failed_pipeline_run",
    "publish_failed_step_run",
    "set_custom_source_root",
]


def never_activate(integrations: Iterable[str]) -> None:
    for name in integrations:
        if integration := integration_registry.integrations.get(name):
            integration.activate = lambda: None  # type: ignore[method-assign]


def every_flavor() -> list[Any]:
    registry = FlavorRegistry()
    return [make() for make in (*registry.builtin_flavors, *registry.integration_flavors)]


def filesystem_of(artifact_store: Any) -> Any:
    """The fsspec file system behind a store in a bucket; None for a local one."""
    return getattr(artifact_store, "filesystem", None)
