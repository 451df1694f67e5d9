"""Put the text of a schema or a prompt into the config, in the place of the name of its file.

The cache and a remote stack then see the text itself.
"""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trunktune.errors import UserError

logger = logging.getLogger(__name__)

TEXT_FILE_KEYS = ("prompt.system", "evaluation.rivals.*.system", "evaluation.judge.criteria")
"""Each of these keys takes `{file: NAME}` as well as text."""
MAX_FILE_BYTES = 10_000_000


def names_schema_file(key: str, value: Any) -> bool:
    return key == "answers.schema" and isinstance(value, str) and not value.lstrip().startswith("{")


def include_files(parameters: dict[str, Any], must_exist: bool) -> list[Path]:
    """Replace each file's absolute path by its text, and return the paths.

    A command on a stored model clears `must_exist`, because that model has its own texts.
    """
    paths = []
    for key, section in _sections_with(parameters, "answers.schema"):
        if names_schema_file(key, section["schema"]):
            paths.append(Path(section.pop("schema")))
            if must_exist:
                section["schema"] = _read_text(key, paths[-1])
    for pattern in TEXT_FILE_KEYS:
        name = pattern.rpartition(".")[2]
        for key, section in _sections_with(parameters, pattern):
            given = section[name]
            if not (isinstance(given, dict) and "file" in given):
                continue
            if len(given) > 1 or not isinstance(given["file"], str):
                raise UserError(f"{key}: write either the text itself, or {{file: NAME}}.")
            paths.append(Path(section.pop(name)["file"]))
            if must_exist or paths[-1].exists():
                # An editor adds a last line break, which is no part of the text.
                section[name] = _read_text(key, paths[-1]).removesuffix("\n")
            else:
                logger.warning(f"{key}: {paths[-1]} does not exist, so that key is left unset.")
    return paths


def _sections_with(
    section: Any, pattern: str, prefix: str = ""
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each key that is set and matches the pattern, with the section that holds it."""
    if not isinstance(section, dict):
        return
    first, _, rest = pattern.partition(".")
    for name in [name for name in section if first in ("*", name)]:
        if rest:
            yield from _sections_with(section[name], rest, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", section


def _read_text(key: str, path: Path) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UserError(f"{key}: {path} has more than {MAX_FILE_BYTES:,} bytes.")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UserError(f"{key}: cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise UserError(f"{key}: {path} is not UTF-8 text. Save it as that.") from None
    if not text.strip():
        raise UserError(f"{key}: {path} is empty. Fill it in, or remove the key.")
    return text
