"""Constrained decoding of labels, along a prefix tree of their tokens."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trunktune.answers.decoding import Decoder, Reply, target_ids
from trunktune.data.answer_form import AnswerForm
from trunktune.errors import UserError
from trunktune.prompts.encoding import Encoder
from trunktune.prompts.rendering import Tools
from trunktune.tree.merge import Ids


@dataclass
class LabelNode:
    """A node of the prefix tree. Where only one label is left, the node is a leaf that has it."""

    children: dict[int, "LabelNode"] = field(default_factory=dict)
    label: str | None = None
    remaining_tokens: Sequence[int] = ()


@dataclass
class LabelGuide:
    """Walks down the tree for one answer, and adds up the log-probability of its choices."""

    node: LabelNode
    logprob: float = 0.0

    def allow(self, mask: NDArray[np.bool_]) -> None:
        mask[list(self.node.children)] = True

    def follow(self, token: int, logprob: float) -> Sequence[int]:
        self.node = self.node.children[token]
        self.logprob += logprob
        return self.node.remaining_tokens


class LabelDecoder(Decoder):
    fixed_steps = 3  # Decoding ends as soon as only one label is left.

    def __init__(self, form: AnswerForm, encoder: Encoder) -> None:
        super().__init__(encoder)
        targets = {label: target_ids(label, form, encoder) for label in form.labels}
        self.root = _prefix_tree(targets)
        self._longest_label = max(map(len, targets.values()))

    def token_limit(self, wanted: int) -> int:
        return self._longest_label

    def guides(self, count: int) -> list[Any]:
        return [LabelGuide(self.root) for _ in range(count)]

    def reply(self, prompt: Ids, ids: list[int], guide: LabelGuide, tools: Tools = ()) -> Reply:
        if guide.node.label is None:
            return Reply("", "unanswerable")
        return Reply(guide.node.label, "stop", len(ids), logprob=guide.logprob)


def _prefix_tree(targets: Mapping[str, list[int]]) -> LabelNode:
    """Build the tree. Each label ends with a stop token, so none is a prefix of another."""
    root = LabelNode()
    queue = [(root, list(targets), 0)]
    for node, labels, depth in queue:  # The queue grows as it is read.
        labels_by_token: dict[int, list[str]] = {}
        for label in labels:
            if depth == len(targets[label]):
                raise UserError(
                    f"The tokenizer cannot tell the labels {labels[0]!r} and {labels[1]!r} apart. "
                    "Rename one."
                )
            labels_by_token.setdefault(targets[label][depth], []).append(label)
        for token, left in labels_by_token.items():
            child = node.children[token] = LabelNode()
            if len(left) > 1:
                queue.append((child, left, depth + 1))
            else:
                child.label = left[0]
                child.remaining_tokens = targets[left[0]][depth + 1 :]
    return root
