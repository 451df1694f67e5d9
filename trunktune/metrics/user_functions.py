"""A user can write a metric as a Python function, and name it as `file.py:function`."""

import inspect
import math
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from trunktune.errors import UserError, suggestion
from trunktune.metrics.metric import Attempt, MeanMetric, Scale
from trunktune.metrics.user_files import watch_opened_files
from trunktune.metrics.user_imports import import_file


class UserFunctionError(UserError):
    """A user's function failed. Its own code may be the cause, or a service that it calls."""


def is_user_function(name: str) -> bool:
    return ".py:" in name


class UserFunction(MeanMetric):
    """The mean of the function at `address`, which is `file.py:function`."""

    needs_references = False

    def __init__(self, address: str) -> None:
        self.address = address
        file, _, self.name = address.rpartition(":")
        self.file = Path(file)

    def scale_of(self, rows: np.ndarray) -> Scale:
        if np.isin(rows, (0, 1)).all():
            return "right_or_wrong"
        return "from_0_to_1" if ((rows >= 0) & (rows <= 1)).all() else "open"

    def value(self, attempt: Attempt) -> float:
        function = load_function(self.address)
        try:
            with watch_opened_files(self.file):
                references = list(attempt.references)
                asked = {"reasoning": attempt.reasoning} if _takes_reasoning(function) else {}
                result = float(function(attempt.prediction, references, attempt.record, **asked))
        except Exception as error:
            raise UserFunctionError(
                f"{self.address} failed on {attempt.origin}: {type(error).__name__}: {error}. "
                "It must take (prediction, references, record) and return a number."
            ) from None
        if not math.isfinite(result):
            raise UserFunctionError(
                f"{self.address} returned {result} for {attempt.origin}. Return a finite number."
            )
        return result


def _takes_reasoning(function: Callable[..., Any]) -> bool:
    """Return whether it has a parameter `reasoning`, beyond the three that every function has."""
    try:
        return "reasoning" in list(inspect.signature(function).parameters)[3:]
    except ValueError:  # A compiled function may have no signature.
        return False


@cache
def load_function(address: str) -> Callable[..., Any]:
    """Return the function that `file.py:function` names."""
    file, _, name = address.rpartition(":")
    try:
        with watch_opened_files(Path(file)):
            module = import_file(Path(file))
    except Exception as error:
        raise UserFunctionError(f"Cannot load {file}: {type(error).__name__}: {error}") from None
    function = getattr(module, name, None)
    if not callable(function):
        known = [key for key, value in vars(module).items() if callable(value)]
        raise UserError(f"{file} has no function '{name}'. {suggestion(name, known)}")
    return function
