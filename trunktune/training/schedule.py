"""Which records each optimiser step trains on."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from trunktune.tree.merge import Indices


@dataclass(frozen=True)
class Schedule:
    """A function of the step's number alone, so every process and every resumed run agrees."""

    records: int
    batch_size: int
    seed: int

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.records / self.batch_size)

    def batch(self, step: int) -> list[int]:
        epoch, place = divmod(step, self.steps_per_epoch)
        start = place * self.batch_size
        return _shuffled(self.records, self.seed, epoch)[start : start + self.batch_size].tolist()


@lru_cache(maxsize=2)
def _shuffled(records: int, seed: int, epoch: int) -> Indices:
    return np.random.default_rng([seed, epoch]).permutation(records)
