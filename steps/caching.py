"""What ZenML's cache key lacks: the code behind a step, and the files that a config names."""

from collections.abc import Iterable
from functools import cache
from importlib.metadata import version
from pathlib import Path

from zenml.config import CachePolicy

import trunktune
from trunktune.folders import digest

_LIBRARIES = ("torch", "transformers", "tokenizers", "peft", "rouge-score", "sacrebleu")


@cache
def code_fingerprint() -> str:
    """The same for a checkout and for the wheel that was built from it."""
    library, root = Path(trunktune.__file__).parent, Path(__file__).parents[1]
    # One level down, which leaves out the wheel's `_app`.
    parts = [
        digest(library, pattern)
        for pattern in ("*.py", "[a-z]*/*.py", "pages/*.html", "pages/*.md")
    ]
    parts += [digest(root / folder, "*.py") for folder in ("steps", "materializers")]
    return " ".join([*parts, *map(version, _LIBRARIES)])


def cache_policy(*ignored_inputs: str) -> CachePolicy:
    return CachePolicy(cache_func=code_fingerprint, ignored_inputs=list(ignored_inputs) or None)


def files_fingerprint(names: Iterable[str]) -> str:
    """Of those names that are files or folders here. The config has made their paths absolute."""
    paths = [path for path in map(Path, names) if path.is_absolute()]
    return " ".join(digest(path)[:16] for path in paths)
