"""Read the text part of a folder's safetensors weights, with each layer's experts stacked."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import safe_open

_TEXT_PART = "language_model."
_EXPERT_NUMBER = re.compile(r"(?<=\.experts\.)(\d+)\.")


@dataclass(frozen=True)
class _Location:
    file: Path
    key: str
    shape: list[int]

    def read(self) -> torch.Tensor:
        with safe_open(self.file, "pt") as stored:
            tensor: torch.Tensor = stored.get_tensor(self.key)
        return tensor


@dataclass(frozen=True)
class StoredWeight:
    """One tensor, or one for each expert. `key` is as in a model that has only the text part."""

    key: str
    locations: list[_Location]

    def read(self) -> torch.Tensor:
        return self._join([location.read() for location in self.locations])

    def placeholder(self) -> torch.Tensor:
        """Return a tensor of the right shape that takes no memory."""
        return self._join([torch.empty(each.shape, device="meta") for each in self.locations])

    def _join(self, tensors: list[torch.Tensor]) -> torch.Tensor:
        return torch.stack(tensors) if _EXPERT_NUMBER.search(self.locations[0].key) else tensors[0]


def list_weights(folder: Path) -> list[StoredWeight]:
    locations = list(_list_locations(folder))
    if any(_TEXT_PART in location.key for location in locations):
        locations = [each for each in locations if _TEXT_PART in each.key or "lm_head." in each.key]
    by_key = defaultdict(list)
    for location in locations:
        by_key[_EXPERT_NUMBER.sub("", location.key.replace(_TEXT_PART, ""))].append(location)
    return [StoredWeight(key, sorted(group, key=_expert_number)) for key, group in by_key.items()]


def _list_locations(folder: Path) -> Iterator[_Location]:
    for file in sorted(folder.glob("*.safetensors")):
        with safe_open(file, "pt") as stored:
            for key in stored.offset_keys():
                yield _Location(file, key, stored.get_slice(key).get_shape())


def _expert_number(location: _Location) -> int:
    match = _EXPERT_NUMBER.search(location.key)
    return int(match[1]) if match else 0
