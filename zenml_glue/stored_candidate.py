"""A stored version, in the form in which the evaluation pipeline takes it as a parameter."""

from typing import Any, Self
from uuid import UUID

from pydantic import BaseModel
from zenml.client import Client
from zenml.models import ModelVersionResponse

from trunktune.config import EncodingConfig
from trunktune.models.stored import StoredBase
from zenml_glue.manifests import manifest_of
from zenml_glue.registry import PrunedVersionError, adapter_of, is_pruned


class StoredCandidate(BaseModel):
    """It is read beforehand, because ZenML's client returns only promises during the wiring."""

    model: str
    version: str
    base_model: StoredBase
    encoding: EncodingConfig
    escapes: bool
    artifacts: dict[str, UUID]

    @classmethod
    def of(cls, version: ModelVersionResponse) -> Self:
        adapter = adapter_of(version)
        manifest = manifest_of(adapter)
        inputs = {name: given[0] for name, given in adapter.step.inputs.items()}
        if "start" in inputs and is_pruned(inputs["start"]):
            raise PrunedVersionError(
                f"Version {version.name} is evaluated against the model that it started from, "
                f"{manifest.ancestors[0]}, which was pruned. Its stored report has that comparison."
            )
        artifacts = {name: artifact.id for name, artifact in inputs.items()}
        artifacts["adapter"] = adapter.id
        if prompts := version.get_artifact("prompts"):
            artifacts["prompts"] = prompts.id
        return cls(
            model=version.model.name,
            version=str(version.name),
            base_model=manifest.base_model,
            encoding=manifest.encoding,
            escapes=manifest.escapes,
            artifacts=artifacts,
        )

    def artifact(self, name: str) -> Any:
        """Return the version's adapter, its prompts, or an input of its training, if it has it."""
        if name not in self.artifacts:
            return None
        return Client().get_artifact_version(self.artifacts[name])
