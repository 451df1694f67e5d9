"""Artifacts, which steps pass to each other: folders of plain files, each with a manifest."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar, cast

from pydantic import BaseModel, ConfigDict

from trunktune.config.section import VERBATIM
from trunktune.errors import UserError

MANIFEST = "trunktune.json"


class Stored(BaseModel):
    """A manifest or a part of one. A new field needs a default, or a line in `upgrade_manifest`."""

    model_config = ConfigDict(frozen=True)


ManifestT = TypeVar("ManifestT", bound=Stored)


@dataclass(frozen=True)
class Artifact(Generic[ManifestT]):
    """Data stays on disk and is read as a stream, so a step's memory does not grow with it.

    A subclass's name is stored as its `kind`, and ZenML stores its import path: see `moved.py`.
    """

    path: Path
    FORMAT_VERSION: ClassVar[int] = 1
    MANIFEST_TYPE: ClassVar[type[Stored]]

    @classmethod
    def seal(cls, path: Path, manifest: Stored) -> Self:
        """Finish a folder by writing its manifest."""
        fields = manifest.model_dump(include=manifest.model_fields_set, context=VERBATIM)
        document = {"kind": cls.__name__, "format_version": cls.FORMAT_VERSION, **fields}
        # Another process may be waiting for the manifest, so it must appear all at once.
        unfinished = path / f"{MANIFEST}.new"
        unfinished.write_text(json.dumps(document, indent=1), encoding="utf-8")
        unfinished.replace(path / MANIFEST)
        return cls(path)

    @classmethod
    def is_in(cls, path: Path) -> bool:
        return (path / MANIFEST).is_file() and cls(path)._document["kind"] == cls.__name__

    @cached_property
    def manifest(self) -> ManifestT:
        return cast(ManifestT, self.MANIFEST_TYPE.model_validate(self._document))

    @cached_property
    def _document(self) -> dict[str, Any]:
        document = json.loads((self.path / MANIFEST).read_bytes())
        if document["format_version"] > self.FORMAT_VERSION:
            raise UserError(
                f"{self.path} is stored in format {document['format_version']}, and this trunktune "
                f"reads up to {self.FORMAT_VERSION}. Upgrade trunktune."
            )
        return upgrade_manifest(document)

    def lines(self, name: str) -> Iterator[Any]:
        """Yield the values of one of its JSON Lines files."""
        with (self.path / f"{name}.jsonl").open("rb") as file:
            yield from map(json.loads, file)


def upgrade_manifest(document: dict[str, Any]) -> dict[str, Any]:
    """Fill in the fields that an earlier release did not store, and that have no fixed default.

    This is the only place that knows what earlier manifests lacked.
    """
    is_trained_model = document["kind"] == "TunedModel" and "history" in document
    if is_trained_model:
        if not document.get("prompt_rules"):
            document["prompt_rules"] = [{"input": document["patterns"].get("input")}]
        document["longest_answer"] = document.get("longest_answer") or 0
    return document


class UploadManifest(Stored):
    name: str


class Upload(Artifact[UploadManifest]):
    """`content/` holds a copy of a user's file or folder, or its redacted records."""

    MANIFEST_TYPE = UploadManifest
