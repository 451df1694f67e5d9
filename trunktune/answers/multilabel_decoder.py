"""Constrained decoding of a set of labels, as a JSON list of them that is then read as a set.

The list may leave the trained order, and may repeat a label. Having written a comma, a model would
otherwise have to take a later or a new label, however badly that fits. It also lets the export's
grammar, which cannot remember what was written, be the very same constraint.
"""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import replace

from trunktune.answers.decoding import Reply
from trunktune.answers.json_decoder import JsonDecoder, JsonGuide
from trunktune.data.answer_form import AnswerForm
from trunktune.prompts.encoding import Encoder
from trunktune.prompts.rendering import Tools
from trunktune.tree.merge import Ids

# A string whose closing quote is missing matches too, with an empty group 1.
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*("?)')


class MultilabelDecoder(JsonDecoder):
    """`list_form` has the schema of the list, and `write` makes the trained text of a set."""

    def __init__(
        self, list_form: AnswerForm, encoder: Encoder, write: Callable[[Iterable[str]], str]
    ) -> None:
        super().__init__(list_form, encoder)
        self._write = write

    def reply(self, prompt: Ids, ids: list[int], guide: JsonGuide, tools: Tools = ()) -> Reply:
        """An answer that the token limit truncates has the labels that were complete by then."""
        listed = super().reply(prompt, ids, guide, tools)
        labels = [json.loads(match[0]) for match in _JSON_STRING.finditer(listed.text) if match[1]]
        return replace(listed, text=self._write(labels))
