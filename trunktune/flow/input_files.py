"""List the files on this machine that a config reads."""

from collections.abc import Iterator
from pathlib import Path

from trunktune.config import Config, SourceConfig
from trunktune.data.addresses import data_suffix
from trunktune.data.source_files import files_to_read
from trunktune.errors import UserError
from trunktune.flow.config_file import ConfigFile
from trunktune.flow.derived import user_functions
from trunktune.metrics.user_imports import imported_siblings


def input_files(file: ConfigFile) -> Iterator[Path]:
    """Yield every local file that a command with this config may read. Some may not exist."""
    config = file.parameters
    yield file.path
    yield from file.included_files
    for source in config.all_sources:
        yield from _data_files(source)
    for path in filter(Path.is_absolute, map(Path, config.data.correction_paths)):
        yield from (path, *path.rglob("*"))
    if Path(config.prompt.template).is_absolute():
        yield Path(config.prompt.template)
    for name in user_functions(config):
        module = Path(name.rpartition(":")[0])
        yield module
        if module.is_file():
            yield from imported_siblings(module)
    for folder in _model_folders(config):
        yield from folder.rglob("*")


def _data_files(source: SourceConfig) -> list[Path]:
    try:
        return files_to_read(source)
    except UserError:
        # A run would refuse this source, so which of its files are meant is not known.
        path = Path(source.source)
        return [path, *(file for file in path.rglob("*") if data_suffix(file.name))]


def _model_folders(config: Config) -> list[Path]:
    names = [config.base_model.id, config.training.start_from]
    names += [reward.model for reward in config.rewards]
    return [Path(name) for name in names if name and Path(name).is_absolute()]
