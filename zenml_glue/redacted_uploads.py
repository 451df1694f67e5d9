"""With `data.redact`, load the data on this machine and upload that, in the place of its files.

The steps then store what was uploaded, so a remote run has the very splits of a local one.
"""

import shutil
from pathlib import Path
from typing import Any, TypeVar

from trunktune.artifacts import Artifact
from trunktune.config import Config, SourceConfig
from trunktune.contenders.response_cache import hash_json
from trunktune.data.addresses import without_query
from trunktune.flow.derived import objective_of, table_columns
from trunktune.runtime.local_files import scratch_folder
from zenml_glue.caching import files_fingerprint
from zenml_glue.uploads import download_uploads, share_credentials, upload_files

ArtifactT = TypeVar("ArtifactT", bound=Artifact[Any])


def upload_redacted_data(config: Config, test_only: bool) -> Config:
    """Return the config with the address of its loaded records in the place of each local path."""
    # They load `datasets`.
    from trunktune.data.record_loading import load_records  # noqa: PLC0415
    from trunktune.flow.suite_cases import load_suites  # noqa: PLC0415

    data = config.data
    if any(Path(address).is_absolute() for address in data.addresses):
        share_credentials(data.addresses)
        needs_answers = objective_of(config).needs_answers
        records = load_records(data, table_columns(config), test_only, needs_answers)
        address = _upload(records, data)
        data = data.model_copy(update={"source": address, "mix": [], "corrections": None})

    suites = config.evaluation.suites
    local = {name: suite for name, suite in suites.items() if suite.is_local}
    uploaded = {
        name: local[name].model_copy(update={"source": _upload(cases, local[name])})
        for name, cases in load_suites(_with_suites(config, local)).items()
    }
    return _with_suites(config, suites | uploaded).model_copy(update={"data": data})


def is_upload_of(address: str, source: SourceConfig) -> bool:
    """Return whether the records at this address were loaded from the source as it is now."""
    return address.endswith(f"/{_upload_name(source)}")


def uploaded_artifact(kind: type[ArtifactT], source: SourceConfig) -> ArtifactT | None:
    """Return what the submitting machine loaded from this source, if it did."""
    path = Path(download_uploads(source).source)
    return kind(path) if source.source != str(path) and kind.is_in(path) else None


def _with_suites(config: Config, suites: dict[str, Any]) -> Config:
    evaluation = config.evaluation.model_copy(update={"suites": suites})
    return config.model_copy(update={"evaluation": evaluation})


def _upload(loaded: Artifact[Any], source: SourceConfig) -> str:
    folder = Path(shutil.move(loaded.path, scratch_folder() / _upload_name(source)))
    return upload_files(folder, list(folder.iterdir()))


def _upload_name(source: SourceConfig) -> str:
    address = without_query(source.source)
    digest = hash_json(files_fingerprint([address]) or address)
    return f"{Path(address).name}.redacted-{digest[:12]}"
