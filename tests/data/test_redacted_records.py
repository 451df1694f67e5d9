"""Loading with `data.redact`: what is stored, and that splits, leaks and corrections still work."""

import subprocess
import sys
import traceback

import pytest

from reading import TABLE, lines, load
from support import ROOT, write_rows
from trunktune import UserError
from trunktune.config import SPLITS, PatternConfig
from trunktune.data.leakage import PromptHashRule, TrainedPrompts, hashes_to_remember
from trunktune.data.questions import final_questions

ALL = ["email", "phone", "card", "iban"]
CARD, OTHER_CARD = "4111 1111 1111 1111", "5555 5555 5555 4444"


def table(tmp_path, *questions, name="t.csv", answer="lost"):
    return write_rows(tmp_path / name, [{"question": text, "answer": answer} for text in questions])


def questions_in(source, patterns=TABLE, **data):
    chats = load(source, patterns, **data)[1].conversations("train")
    return [question for chat in chats for question in final_questions(chat)]


def trained_on(questions, redact=(), pattern=TABLE.input):
    hashes = [hashes_to_remember(each.conversation, "prompt")[each.index] for each in questions]
    return TrainedPrompts(set().union(*hashes), [PromptHashRule.current(pattern, "prompt", redact)])


def stored_text(*artifacts):
    return "".join(file.read_text() for each in artifacts for file in each.path.iterdir())


def test_the_key_moves_no_record_to_another_split_or_out_of_a_sample(tmp_path):
    source = table(tmp_path, *(f"I am user{number}@example.com" for number in range(60)))

    def origins(**data):
        records, _ = load(source, TABLE, test_fraction=0.3, sample_rate=0.5, **data)
        return [[line["origin"] for line in records.lines(split)] for split in SPLITS]

    assert origins(redact=ALL) == origins() and all(origins()[::2])


def test_a_prompt_is_seen_by_its_original_text_and_by_its_redacted_one(tmp_path):
    trained = table(tmp_path, f"I lost {CARD}", name="trained.csv")
    texts = [f"i lost {CARD}!", f"I lost {OTHER_CARD}", "I lost [CARD]", f"I found {CARD}"]
    tested = table(tmp_path, *texts)
    today = questions_in(tested, redact=ALL)

    without_key = trained_on(questions_in(trained))
    assert without_key.contain(today) == [True, False, False, False]
    with_key = trained_on(questions_in(trained, redact=ALL), ALL)
    assert with_key.contain(today) == [True, True, True, False]
    assert with_key.contain(questions_in(tested)) == [True, True, True, False]

    # Release 9120280 stored one hash, with the punctuation.
    (old,) = questions_in(table(tmp_path, f"I lost {CARD}?", name="old.csv"))
    hashes = {old.conversation.prompt_hashes()[old.index]}
    released = TrainedPrompts(hashes, [PromptHashRule(input=TABLE.input)])
    assert released.contain(today) == [True, False, False, False]


def test_a_redacted_prompt_may_have_been_seen_by_a_version_that_read_other_columns(tmp_path):
    rows = [{"title": "Help", "question": text, "answer": "a"} for text in (CARD, "Hello")]
    both = PatternConfig(input="{title} {question}", output="{answer}")
    today = questions_in(write_rows(tmp_path / "t.csv", rows), both, redact=ALL)
    assert trained_on([]).contain(today) == [True, False]
    assert trained_on([], pattern=both.input).contain(today) == [False, False]


@pytest.mark.parametrize("in_source", [CARD, "[CARD]"])
@pytest.mark.parametrize("in_correction", [CARD, "[CARD]"])
def test_a_correction_matches_with_the_value_or_the_placeholder(tmp_path, in_source, in_correction):
    source = table(tmp_path, f"I lost {in_source}")
    prompts = [f"I lost {in_correction}", f"New: {OTHER_CARD}"]
    fixes = table(tmp_path, *prompts, name="fixes.csv", answer="ask jane@example.com")
    records, stored = load(source, TABLE, redact=ALL, corrections=str(fixes))
    chats = [[each.content for each in chat.messages] for chat in stored.conversations("train")]
    assert chats == [["I lost [CARD]", "ask [EMAIL]"], ["New: [CARD]", "ask [EMAIL]"]]
    assert not any(part in stored_text(records, stored) for part in ("1111", "5555 ", "jane"))
    assert "The answers of 2 records hold e-mail addresses" in " ".join(records.manifest.notes)


def test_chats_tool_calls_and_a_mixed_in_source_are_redacted(tmp_path):
    call = {"function": {"name": "block", "arguments": '{"card": 4111111111111111}'}}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": f"Block {CARD}"}]},
        {"role": "assistant", "tool_calls": [call]},
    ]
    source = lines(tmp_path, {"messages": messages, "user": {"tel": 4155552671}})
    mixed_in = lines(tmp_path, {"text": "jane@example.com wrote"}, name="mix.jsonl")
    records, prompts = load(source, redact=ALL, mix=[{"source": str(mixed_in)}])
    chat, _ = prompts.conversations("train")
    assert chat.messages[-1].tool_calls[0]["function"]["arguments"] == {"card": "[CARD]"}
    assert not any(part in stored_text(records, prompts) for part in ("1111", "555267", "jane"))


def test_a_message_that_quotes_a_cell_has_no_part_of_a_value(tmp_path):
    # The message cuts this cell in the middle of the card number.
    rows = [{"q": {"text": "Hi"}, "a": "b"}, {"q": f'"{"x" * 42} {CARD}"', "a": "b"}]
    nested = PatternConfig(input="{q.text}", output="{a}")
    source = lines(tmp_path, *rows)
    assert "4111 1111" in stored_text(load(source, nested, max_bad_fraction=0.5)[0])
    assert "4111" not in stored_text(load(source, nested, max_bad_fraction=0.5, redact=ALL)[0])
    no_header = write_rows(tmp_path / "t.csv", [{"jane@example.com": "a", CARD: "b"}])
    for bad in (source, no_header):
        with pytest.raises(UserError) as raised:
            load(bad, nested, redact=ALL)
        shown = "".join(traceback.format_exception(raised.value, limit=0))
        assert "4111" not in shown and "jane" not in shown


def test_the_validators_are_needed_only_with_the_key():
    program = """
import sys
sys.modules["phonenumbers"] = sys.modules["stdnum"] = None
import trunktune.data.leakage
from trunktune.data.personal.redactor import Redactor
assert Redactor.of([]).value("a@example.com") == "a@example.com"
Redactor.of(["card"])
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert "pip install phonenumbers python-stdnum" in done.stderr


def test_a_correction_with_one_customers_value_leaves_another_customers_answer(tmp_path):
    source = table(tmp_path, f"Block {CARD}", f"Block {OTHER_CARD}", "Block 4012 8888 8888 1881")
    rows = [
        {"prompt": f"Block {CARD}", "answer": "stolen"},
        {"prompt": f"Block {OTHER_CARD}", "answer": "expired"},
    ]
    fixes = str(write_rows(tmp_path / "fixes.csv", rows))
    questions = questions_in(source, redact=ALL, corrections=fixes)
    assert [each.answer.content for each in questions] == ["stolen", "expired", "lost"]
    # Nothing says whose request a redacted log holds.
    with pytest.raises(UserError, match=r"row 2 and fixes.csv, row 3 .* 'Block \[CARD\]'"):
        load(table(tmp_path, "Block [CARD]"), TABLE, redact=ALL, corrections=fixes)
