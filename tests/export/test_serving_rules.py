"""What a server does with a caller's system messages, by what the training chats had."""

from types import SimpleNamespace

import pytest

from trunktune.config import PatternConfig
from trunktune.data.answer_form import AnswerForm
from trunktune.data.boilerplate import find_boilerplate
from trunktune.data.conversation import Conversation, Message
from trunktune.export.serving_rules import ServingRules


@pytest.mark.parametrize(
    ("roles", "expected"),
    [
        (["user"], ServingRules(ignores_system=True)),
        (["system", "user"], ServingRules(ignores_system=True, data_system="Some system text.")),
        (["user", "system"], ServingRules(needs_system=True)),
        (["system", "user", "system"], ServingRules(needs_system=True)),
    ],
)
def test_only_an_opening_system_text_takes_the_place_of_the_callers(roles, expected):
    chat = Conversation()
    for role in (*roles, "assistant"):
        chat.append(Message(role, f"Some {role} text."))
    stored = SimpleNamespace(
        patterns=PatternConfig(),
        form=AnswerForm(labels=["van"]),
        frame=find_boilerplate([chat, chat]),
    )
    assert ServingRules.of_stored(stored) == expected
