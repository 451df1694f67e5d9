"""Fine-tune a causal language model, and say with evidence whether it got better.

The names in `__all__` are the public surface. Everything in the submodules may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trunktune.api import (
        Config,
        Evaluation,
        Model,
        Prepared,
        UserError,
        evaluate,
        load_config,
        prepare,
        train,
    )

__all__ = [
    "Config",
    "Evaluation",
    "Model",
    "Prepared",
    "UserError",
    "evaluate",
    "load_config",
    "prepare",
    "train",
]


def __getattr__(name: str) -> Any:
    """On first use, so that `--help` is quick and the engine imports on a bare GPU box."""
    if name not in __all__:
        raise AttributeError(f"module 'trunktune' has no attribute '{name}'")
    return getattr(import_module("trunktune.api"), name)
