"""Estimate how long a pass takes when nothing but its arithmetic holds the device up."""

import time
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from trunktune.training.static.compiled_model import decoder_layers
from trunktune.training.static.sizes import Size

SHARE_OF_PRODUCT_RATE = 0.6
"""A compiled pass is taken to reach this share of the rate of large square products."""
TIMED_WIDTH = 4096
TIMED_PRODUCTS = 5


class Arithmetic:
    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        self.device = model.device
        self.dtype = dtype
        layers = decoder_layers(model)
        self.operations_per_token = sum(_operations(layer.parameters()) for layer in layers)
        self.operations_per_target = _operations(model.get_output_embeddings().parameters())

    def seconds(self, size: Size) -> float:
        operations = size.tokens * self.operations_per_token
        operations += size.targets * self.operations_per_target
        return operations / (SHARE_OF_PRODUCT_RATE * self._operations_per_second)

    def wait(self) -> None:
        torch.get_device_module(self.device).synchronize(self.device)

    @cached_property
    def _operations_per_second(self) -> float:
        square = torch.ones(TIMED_WIDTH, TIMED_WIDTH, dtype=self.dtype, device=self.device)
        product = square @ square  # The first product loads its kernel.
        self.wait()
        start = time.perf_counter()
        for _ in range(TIMED_PRODUCTS):
            torch.mm(square, square, out=product)
        self.wait()
        return TIMED_PRODUCTS * 2 * TIMED_WIDTH**3 / (time.perf_counter() - start)


def _operations(weights: Iterable[Tensor]) -> int:
    """A weight is multiplied and added once in each direction, and once more if it is trained."""
    return sum(weight.numel() * (6 if weight.requires_grad else 4) for weight in weights)
