"""`serve`: answer requests in OpenAI's protocol with a stored version, or with a folder."""

import logging
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cli.options import ConfigOptions, config_option, model_version_option, set_option
from cli.store import stored_version
from cli.terminal import TerminalHandler, say
from trunktune.errors import UserError
from trunktune.runtime.local_files import with_own_scratch_folders
from zenml_glue.stages import STAGES, default_stages

if TYPE_CHECKING:
    from trunktune.commands.serve.deployment import Deployment
    from trunktune.config import Config
    from trunktune.contenders.model import Model
    from trunktune.flow.config_file import ConfigFile

KEYS_WITHOUT_A_CONFIG = (
    *("serving.api_key_env", "serving.log", "serving.sample", "serving.min_confidence"),
    *("base_model.precision", "base_model.device", "base_model.trust_remote_code"),
)


@click.command()
@config_option
@set_option
@model_version_option
@click.option("--model", "folder", metavar="DIR", help="A stored model or an export, or its URL.")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True)
def serve(
    config: str | None,
    changes: tuple[str, ...],
    version_name: str | None,
    folder: str | None,
    host: str,
    port: int,
) -> None:
    """Serve a model in OpenAI's protocol, and pass doubtful requests to its fallback."""
    if folder and version_name:
        raise click.UsageError("--model names the model itself, so leave out --version.")
    if not folder and not config:
        raise click.UsageError("Name a config with --config, or a model's folder with --model.")
    # Until the server takes over, this removes downloads, and ends a container's first process.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    file = ConfigOptions(config, None, changes).read_for_stored_model() if config else None
    settings = file.parameters if file else _settings_without_a_config(changes)
    from trunktune.commands.serve.server import check_address, listen, run_server

    check_address(settings.serving, host)
    listen(host, port).close()  # A port that is in use shows before the weights load.
    with ExitStack() as stack:
        if file and not folder:
            current = _from_the_store(file, version_name, stack)
        else:
            assert folder
            current = _from_a_folder(folder, settings, file)
        say(current().sentence())
        run_server(current, settings.serving, host, port)


def _settings_without_a_config(changes: tuple[str, ...]) -> "Config":
    from trunktune.flow.config_file import parse_parameters

    for change in changes:
        if change.partition("=")[0].strip() not in KEYS_WITHOUT_A_CONFIG:
            raise UserError(
                f"--set {change}: without --config, only these keys can be set: "
                f"{', '.join(KEYS_WITHOUT_A_CONFIG)}."
            )
    placeholders = {"base_model": {"id": "unused"}, "data": {"source": "unused"}}
    return parse_parameters(placeholders, Path.cwd(), changes, "--set", required="none")


def _open_model(location: str | Path, settings: "Config") -> "Model":
    from trunktune.contenders.model import Model

    hardware = settings.base_model
    return Model(
        location,
        precision=hardware.precision,
        device=hardware.device,
        trust_remote_code=hardware.trust_remote_code,
    )


def _from_a_folder(
    folder: str, settings: "Config", file: "ConfigFile | None"
) -> Callable[[], "Deployment"]:
    from trunktune.commands.serve.deployment import deploy

    logging.getLogger().addHandler(TerminalHandler())
    model = _open_model(folder, settings)
    name = model.name or (file.model_name if file else Path(folder).resolve().name)
    config = settings if file else None
    deployment = deploy(model, name, model.version, model.cascade, settings.serving, config)
    return lambda: deployment


def _from_the_store(
    file: "ConfigFile", wanted: str | None, stack: ExitStack
) -> Callable[[], "Deployment"]:
    """Load the version. Unless `wanted` names one, follow its stage while `stack` lasts."""
    version = stored_version(file, wanted)
    from trunktune.commands.serve.following import StageFollower

    if wanted is None:
        stages = default_stages(file.parameters.stage)
    else:
        stages = [stage for stage in STAGES if stage == wanted.lower()]
    # A remote store's artifacts are copied to this machine, at every attempt to load a version.
    load = with_own_scratch_folders(partial(_load_version, file))
    follower = StageFollower(load(str(version.name)), partial(_staged, file, stages), load)
    if stages:
        say(f"It follows the stage {', or else '.join(stages)}.", "dim")
        stack.enter_context(follower.following())
    return lambda: follower.deployment


def _staged(file: "ConfigFile", stages: list[str]) -> str | None:
    """Return the name of the version in the first of the stages that has one."""
    from zenml_glue.registry import version_in_stage

    versions = (version_in_stage(file.model_name, stage) for stage in stages)
    return next((str(version.name) for version in versions if version), None)


def _load_version(file: "ConfigFile", name: str) -> "Deployment":
    from trunktune.commands.serve.deployment import deploy
    from zenml_glue.registry import (
        adapter_of,
        cascade_of,
        find_version,
        rolled_back_versions,
        versions_of,
    )
    from zenml_glue.responses import take_key_from_secrets

    config = file.parameters
    version = find_version(file.model_name, name, None)
    cascade = cascade_of(version)
    fallback = cascade.manifest.fallback if cascade else config.serving.fallback
    rival = config.evaluation.rivals.get(fallback or "")
    if config.serving.fallback and rival and rival.endpoint:
        take_key_from_secrets(rival.endpoint, file.run_options.get("secrets") or [])
    model = _open_model(adapter_of(version).load().path, config)
    rolled_back = rolled_back_versions(versions_of(file.model_name))
    is_rollback = any(other.number > version.number for other in rolled_back)
    return deploy(model, file.model_name, name, cascade, config.serving, config, is_rollback)
