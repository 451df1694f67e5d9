"""Choices by hash, so that a record keeps its split and its place in a sample as the data grows."""

import hashlib
from collections.abc import Collection

from trunktune.config import DataConfig, Split


def stable_fraction(*keys: object) -> float:
    """A number from 0 to 1 that depends on nothing but the keys."""
    hashed = hashlib.blake2b("\0".join(map(str, keys)).encode(), digest_size=8)
    return int.from_bytes(hashed.digest()) / 2**64


def cut_split(group: str, data: DataConfig, given: Collection[Split]) -> Split:
    """Where a training record goes. The two cuts start at opposite ends, and so are independent."""
    place = stable_fraction(data.split_seed, group)
    if "test" not in given and place < data.test_fraction:
        return "test"
    if "validation" not in given and place >= 1 - data.validation_fraction:
        return "validation"
    return "train"
