"""The workloads that are timed: real data, tokenized once for trunktune and its peer."""

import csv
import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from trunktune.flow.config_file import read_config
from trunktune.flow.prepare import Prepared, prepare
from trunktune.tree.merge import Example, Ids

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("TRUNKTUNE_DATA", ROOT.parent / "shared" / "data"))
MODEL_ID = "HuggingFaceTB/SmolLM2-135M-Instruct"
BATCH_SIZE = 16
NEW_TOKENS = 64
GROUP_SIZE = 4

Record = list[Example]


@dataclass(frozen=True)
class Workload:
    """`records` is what trunktune trains on, and `peer_records` is the same data for the peer."""

    records: list[Record]
    peer_records: list[Record]
    stop_ids: list[int]
    tokenizer: Path
    model: str = MODEL_ID

    def part(self, start: int, count: int) -> "Workload":
        span = slice(start, start + count)
        return replace(self, records=self.records[span], peer_records=self.peer_records[span])


def prompt_ids(example: Example) -> Ids:
    return example.ids[~example.trained]


def viggo() -> Workload:
    data = _prepare("finetune.yaml", "viggo")
    return _shuffled(data, list(data.tokens.split("train")))


def grammar() -> Workload:
    """Take one correction of each sentence, so that only the instruction's few words are shared."""
    data = _prepare("grammar.yaml", "grammar")
    train = data.tokens.split("train")
    by_prompt = {prompt_ids(example).tobytes(): [example] for (example,) in train}
    return _shuffled(data, list(by_prompt.values()))


def chained() -> Workload:
    """Take the trees whose chats fit in 1,024 tokens. The peer gets their root-to-leaf chats."""
    data = _prepare("chained.yaml", "oasst/chained.csv", "prompt.max_length=4096")
    trees = [tree for tree in data.tokens.split("train") if longest_length(tree) <= 1024]
    return _shuffled(data, trees, [_train_every_answer(tree) for tree in trees])


def preferences() -> Workload:
    changes = ("training.objective=dpo", "prompt.max_length=512", "data.max_bad_fraction=0.2")
    data = _prepare("dpo.yaml", "oasst/preferences.jsonl", *changes)
    return _shuffled(data, list(data.tokens.split("train")))


def longest_length(record: Record) -> int:
    return max(len(example.ids) for example in record)


def _prepare(config: str, source: str, *changes: str) -> Prepared:
    train_only = ("data.validation_fraction=0", "data.test_fraction=0")
    file = read_config(ROOT / "configs" / config, [*train_only, *changes], str(DATA / source))
    return prepare(file.parameters)


def _shuffled(
    data: Prepared, records: list[Record], peer_records: list[Record] | None = None
) -> Workload:
    order = np.random.default_rng(0).permutation(len(records))
    peer_records = peer_records or records
    return Workload(
        [records[index] for index in order],
        [peer_records[index] for index in order],
        data.encoder.stop_ids,
        data.tokenizer.path,
    )


def _train_every_answer(tree: Record) -> Record:
    """Return the tree's root-to-leaf chats, each of which also trains the answers it shares."""
    trained_prefixes = {
        chat.ids[: position + 1].tobytes()
        for chat in tree
        for position in np.flatnonzero(chat.trained)
    }
    chats = []
    for chat in tree:
        prefixes = (chat.ids[: position + 1].tobytes() for position in range(len(chat.ids)))
        trained = np.array([prefix in trained_prefixes for prefix in prefixes])
        chats.append(Example(chat.ids, trained))
    return chats


def read_csv(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
