"""Choose the fixed size that a tree is padded to. Each new size must be compiled first."""

import time
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Protocol

from trunktune.tree.flex import BLOCK_SIZE
from trunktune.tree.merge import TokenTree
from trunktune.tree.rounding import power_of_two

COMPILE_SECONDS = 90
"""What one size is taken to cost. It errs high, so that a doubtful run does not compile."""
MAX_SIZES = 4
MEASURED_STEPS = 8
REMEMBERED_STEPS = 32
STEPS_BETWEEN_REVIEWS = 16


@dataclass(frozen=True, order=True)
class Size:
    """The number of nodes and of targets that a tree has, or that its buffers have room for."""

    tokens: int
    targets: int

    @classmethod
    def of(cls, tree: TokenTree) -> "Size":
        return cls(len(tree.tokens), len(tree.target_nodes))

    def rounded_up(self) -> "Size":
        return Size(_round_up(self.tokens), _round_up(self.targets))

    def holds(self, other: "Size") -> bool:
        return self.tokens >= other.tokens and self.targets >= other.targets


def _round_up(count: int) -> int:
    """Round to whole blocks, and to one of eight steps between two powers of two."""
    multiple = max(power_of_two(count) // 16, BLOCK_SIZE)
    return max(count + -count % multiple, BLOCK_SIZE)


class SizeChooser(Protocol):
    def step(self, steps_left: int) -> AbstractContextManager[None]:
        """Return a context for the passes of one optimiser step."""

    def choose(self, needed: Size, compiled: Collection[Size]) -> Size | None:
        """Return a compiled size or a new one, or None to leave the tree to the ordinary step."""


class AtAnyCost:
    """Compiles from the first step on, whenever no compiled size is a fair fit."""

    def step(self, steps_left: int) -> AbstractContextManager[None]:
        return nullcontext()

    def choose(self, needed: Size, compiled: Collection[Size]) -> Size | None:
        own = needed.rounded_up()
        smallest = min((size for size in compiled if size.holds(needed)), default=None)
        is_fair_fit = smallest is not None and smallest.tokens <= 2 * own.tokens
        return smallest if is_fair_fit or len(compiled) >= MAX_SIZES else own


class WhenItPays:
    """Compiles a size once it would save the rest of the run more time than compiling takes.

    A static pass takes the `arithmetic_seconds` of its padded size. An ordinary pass takes those of
    its own size and an overhead, which the first steps measure. `wait` waits for the device.
    """

    def __init__(
        self, arithmetic_seconds: Callable[[Size], float], wait: Callable[[], None]
    ) -> None:
        self.arithmetic_seconds = arithmetic_seconds
        self.wait = wait
        self.overheads: list[float] = []
        self.recent_steps: deque[list[Size]] = deque(maxlen=REMEMBERED_STEPS)
        self.passes: list[Size] = []
        self.steps_left = 0
        self.wanted: Size | None = None

    @contextmanager
    def step(self, steps_left: int) -> Iterator[None]:
        self.steps_left = steps_left
        self.passes = []
        with self._measuring() if len(self.overheads) < MEASURED_STEPS else nullcontext():
            yield
        self.recent_steps.append(self.passes)

    def choose(self, needed: Size, compiled: Collection[Size]) -> Size | None:
        self.passes.append(needed)
        if len(self.overheads) < MEASURED_STEPS:
            return None
        if len(self.passes) == 1 and self.steps_left % STEPS_BETWEEN_REVIEWS == 0:
            self.wanted = self._size_worth_adding(compiled)
        return self._fastest(needed, [*compiled, self.wanted] if self.wanted else compiled)

    def _size_worth_adding(self, compiled: Collection[Size]) -> Size | None:
        """Return the size that saves most, which is often one that holds nearly every tree."""
        if len(compiled) >= MAX_SIZES:
            return None
        recent = {needed.rounded_up() for passes in self.recent_steps for needed in passes}
        if not recent:
            return None
        largest = Size(max(size.tokens for size in recent), max(size.targets for size in recent))
        savings = {size: self._seconds_saved(size, compiled) for size in {*recent, largest}}
        best = max(savings, key=savings.__getitem__)
        return best if savings[best] > COMPILE_SECONDS else None

    @contextmanager
    def _measuring(self) -> Iterator[None]:
        self.wait()
        start = time.perf_counter()
        yield
        self.wait()
        seconds = time.perf_counter() - start
        if self.passes:
            arithmetic = sum(map(self.arithmetic_seconds, self.passes))
            self.overheads.append((seconds - arithmetic) / len(self.passes))

    def _seconds_saved(self, new: Size, compiled: Collection[Size]) -> float:
        """Return what `new` saves until the run's end, if the steps go on like the recent ones."""
        saved = 0.0
        for passes in self.recent_steps:
            for needed in filter(new.holds, passes):
                seconds_now = self._seconds(needed, self._fastest(needed, compiled))
                saved += max(seconds_now - self._seconds(needed, new), 0)
        return saved / len(self.recent_steps) * self.steps_left

    def _fastest(self, needed: Size, compiled: Collection[Size]) -> Size | None:
        choices = [None, *(size for size in compiled if size.holds(needed))]
        return min(choices, key=lambda size: self._seconds(needed, size))

    def _seconds(self, needed: Size, padded_to: Size | None) -> float:
        if padded_to:
            return self.arithmetic_seconds(padded_to)
        # The least overhead is that of a step in which flex attention had nothing to compile.
        return self.arithmetic_seconds(needed) + min(self.overheads)
