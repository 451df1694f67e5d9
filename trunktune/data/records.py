"""The artifact that holds a source's records, checked and assigned to splits."""

from trunktune.artifacts import Artifact, Stored
from trunktune.config import Identity, PersonalKind
from trunktune.data.provenance import FileRead


class Traits(Stored):
    """All that the tokenizer needs to know about the data."""

    multi_turn: bool
    tools: bool


class RecordsManifest(Stored):
    records: dict[str, int]
    """The number of records in each split."""
    traits: Traits
    needs_answers: bool
    notes: list[str]
    identity: Identity = "prompt"
    input_is_in_system_text: bool = False
    test_is_held_out: bool = False
    """Whether the test split was taken from the training data, as the source had none."""
    mixed_in: dict[str, int] = {}
    """The number of records at the end of each split that come from `data.mix`."""
    max_bad_fraction: float = 0.0
    redact: list[PersonalKind] = []
    has_times: bool = False
    """Whether `data.time_column` was set."""
    files: list[FileRead] = []
    """The files that were read. Release 9120280 did not record them."""


class Records(Artifact[RecordsManifest]):
    """One record on each line of `<split>.jsonl`. `bad.jsonl` lists the rows that were skipped."""

    MANIFEST_TYPE = RecordsManifest
