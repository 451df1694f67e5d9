"""The options that several commands share, and the config that they name."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from trunktune.errors import UserError, suggestion

if TYPE_CHECKING:
    from trunktune.flow.config_file import ConfigFile, RequiredFiles

ROOT = Path(__file__).parents[1]
INPUT_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT_FILE = click.Path(dir_okay=False, path_type=Path)
CHECK_FAILED_STATUS = 3

force_option = click.option("--force", is_flag=True, help="Export although the check fails.")
no_cache_option = click.option("--no-cache", is_flag=True, help="Run every step again.")
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace the output file.")
summary_option = click.option("--summary", type=OUTPUT_FILE, help="Write the results as JSON.")
table_output_option = click.option(
    "--output",
    type=OUTPUT_FILE,
    # While a command works, /dev/stdout leads to standard error. See `reserved_stdout`.
    callback=lambda context, option, path: None if path == Path("/dev/stdout") else path,
    help="CSV, Excel or Parquet by its extension, else JSON Lines. Default: standard output.",
)
model_version_option = click.option(
    "--version",
    "version_name",
    metavar="V",
    help="A version, a stage, or latest. Default: the config's stage, else production, else the "
    "newest version that failed no check.",
)


@dataclass(frozen=True)
class ConfigOptions:
    """The values of `--config`, `--data` and `--set`."""

    name: str
    data: str | None
    changes: tuple[str, ...]

    def read(self, *more_changes: str, data_is_read: bool = True) -> "ConfigFile":
        """Read and check the config, with the files that it names."""
        return self._read(more_changes, "all" if data_is_read else "all but the data")

    def read_for_stored_model(self) -> "ConfigFile":
        """Read the config for a command that needs none of the files that the config names."""
        return self._read((), "none")

    def _read(self, more_changes: tuple[str, ...], required: "RequiredFiles") -> "ConfigFile":
        """Read the user's file of this name, or else the bundled one."""
        from trunktune.flow.config_file import read_config

        bundled = ROOT / "configs"
        for path in (Path(self.name), bundled / self.name, bundled / f"{self.name}.yaml"):
            if path.is_file():
                return read_config(path, [*self.changes, *more_changes], self.data, required)
        known = [path.name for path in (*bundled.glob("*.yaml"), *Path().glob("*.yaml"))]
        hint = suggestion(Path(self.name).name, known)
        raise UserError(f"--config: there is no file {self.name}. {hint}")


def check_summary(summary: Path | None, file: "ConfigFile") -> None:
    """Refuse a `--summary` that cannot be written, before the run rather than after it."""
    from trunktune.data.addresses import data_suffix
    from trunktune.flow.input_files import input_files
    from trunktune.runtime.outputs import check_output, is_summary

    if summary is None:
        return
    check_output(summary, input_files(file))
    if summary.is_file() and data_suffix(summary.name) and summary.stat().st_size:
        with summary.open("rb") as earlier:
            if not is_summary(earlier):
                raise UserError(
                    f"--summary: {summary} exists and is not an earlier summary, so it will not "
                    "be replaced. Name another file."
                )


config_option = click.option(
    "--config", metavar="C", help="A YAML file, or the name of a bundled one."
)
set_option = click.option(
    "--set", "changes", metavar="KEY=VALUE", multiple=True, help="Set a parameter."
)


def with_config(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options of `ConfigOptions`, and pass them to the command as its first argument."""

    @config_option
    @click.option("--data", metavar="SOURCE", help="Use this file, folder, URL or Hub id.")
    @set_option
    @functools.wraps(command)
    def run(config: str | None, data: str | None, changes: tuple[str, ...], **others: Any) -> None:
        if config is None:
            raise click.UsageError("Name a config, as in --config finetune.yaml.")
        command(ConfigOptions(config, data, changes), **others)

    return run
