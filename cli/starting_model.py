"""Find the model that `training.start_from` names, and resolve the config with it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cli.store import open_store
from trunktune.config import Config
from trunktune.errors import UserError
from trunktune.flow.config_file import ConfigFile
from trunktune.flow.resolving import inherit_from_start, pin_revisions
from trunktune.models.start_from import open_starting_model
from trunktune.models.stored import TunedModel


@dataclass(frozen=True)
class StartingModel:
    """The model that training continues from. It has no `artifact` if it is a local folder."""

    model: TunedModel
    name: str
    artifact: Any = None

    def as_artifact(self) -> Any:
        """Store a folder as an artifact, so that the lineage shows and remote steps can read it."""
        from zenml import save_artifact

        from materializers.models import TunedModelMaterializer

        return self.artifact or save_artifact(
            self.model, "starting_adapter", materializer=TunedModelMaterializer
        )


def resolve_config(file: ConfigFile) -> tuple[Config, StartingModel | None]:
    """Pin every model's revision, and add the settings inherited from the starting model."""
    config = file.parameters
    start_from = config.training.start_from
    if start_from is None:
        return pin_revisions(config), None
    folder = Path(start_from)
    if folder.is_absolute():
        start = StartingModel(open_starting_model(folder), folder.name)
    else:
        start = _find_stored_model(start_from, file.model_name, config.stage)
    return pin_revisions(inherit_from_start(config, start.model, start.name)), start


def _find_stored_model(start_from: str, current_model: str, stage: str | None) -> StartingModel:
    open_store()
    from zenml_glue.registry import (
        NoDefaultVersionError,
        PrunedVersionError,
        adapter_of,
        find_version,
        model_exists,
    )

    version_name: str | None
    if "@" in start_from:
        model_name, version_name = start_from.rsplit("@", 1)
    elif model_exists(start_from):
        model_name, version_name = start_from, None
    else:
        model_name, version_name = current_model, start_from
    try:
        version = find_version(model_name, version_name, stage)
        artifact = adapter_of(version)
    except NoDefaultVersionError as error:
        raise UserError(
            f"training.start_from: {error.reason}\nTo continue it all the same, write "
            f"{model_name}@{error.newest}."
        ) from None
    except PrunedVersionError as error:
        raise UserError(f"training.start_from: {error}") from None
    except UserError as error:
        raise UserError(
            f"training.start_from: {start_from} is neither a folder nor a stored model. {error}"
        ) from None
    return StartingModel(artifact.load(), f"{model_name}@{version.name}", artifact)
