"""Add what ZenML's cache key lacks: the code behind a step, and the files that a config names."""

from collections.abc import Iterable
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from zenml.config import CachePolicy

import trunktune
from trunktune.config import RewardSettings
from trunktune.metrics.user_files import opened_files_stamp
from trunktune.metrics.user_imports import sources_digest
from trunktune.models.identity import folder_stamp
from trunktune.runtime.local_files import hash_files, package_digest

# Steps run the code of these packages, besides that of the library.
_STEP_PACKAGES = ("steps", "zenml_glue", "materializers")
# These libraries read the data, train, decode or score, so another version may give other results.
_LIBRARIES = (
    *("datasets", "pyarrow", "openpyxl", "jinja2", "regex", "tokenizers"),
    *("phonenumbers", "python-stdnum"),
    *("torch", "transformers", "peft", "accelerate", "bitsandbytes"),
    *("llguidance", "jsonschema", "referencing"),
    *("numpy", "scipy", "scikit-learn", "rouge-score", "nltk", "sacrebleu"),
)


@cache
def code_fingerprint() -> str:
    """Return a text that changes with any code, template or main library that a step can run.

    It is the same for a checkout and for the wheel that was built from it. ZenML stores the
    import path of this function.
    """
    root = Path(__file__).parents[1]
    packages = [Path(trunktune.__file__).parent, *(root / name for name in _STEP_PACKAGES)]
    return " ".join([*map(package_digest, packages), *map(_installed_version, _LIBRARIES)])


def _installed_version(library: str) -> str:
    try:
        return version(library)
    except PackageNotFoundError:
        return "absent"


CACHE_POLICY = CachePolicy(cache_func=code_fingerprint)


def files_fingerprint(names: Iterable[str]) -> str:
    """Hash the local files and folders among these names, which the config has made absolute."""
    return " ".join(hash_files(path)[:16] for path in map(Path, names) if path.is_absolute())


def scorers_fingerprint(metrics: list[str], rewards: RewardSettings | None) -> str:
    """Hash the user's metrics and rewards with all that they read, and local reward models."""
    reward_parts = rewards.parts if rewards else []
    names = metrics + [part.metric for part in reward_parts if part.metric]
    files = [Path(name.rpartition(":")[0]) for name in names]
    function_digests = [
        sources_digest(file)[:16] + opened_files_stamp(file) for file in files if file.is_absolute()
    ]
    model_stamps = [folder_stamp(part.model) for part in reward_parts if part.model]
    return " ".join(function_digests) + "".join(model_stamps)
