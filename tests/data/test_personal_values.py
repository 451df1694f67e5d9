"""What `data.redact` finds in a text or a cell, and what it leaves."""

import ast
import json

import phonenumbers
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from phonenumbers import PhoneNumberFormat, PhoneNumberType

from trunktune.data.personal.kinds import KINDS
from trunktune.data.personal.redactor import Redactor

ALL = Redactor.of(KINDS)

# What is replaced stands between « and », after its kind. The numbers are the issuers' examples.
FOUND = """
Write to «EMAIL Jane.O'Neil+shop@mail.example.co.uk».
'«EMAIL jürgen@münchen.de»', <«EMAIL A@B.IO»> or ?to=«EMAIL jane%40example.com»&x=1
请联系«EMAIL li@example.cn»谢谢
Hello\\n«EMAIL jane@example.com»\\n«CARD 4111111111111111»\\n«PHONE 415-555-2671»
«CARD 4111 1111 1111 1111» 12/27 123
«CARD 5555-5555-5555-4444»/1227 and «CARD 3782 822463 10005», in 2024 «CARD 6011.1111.1111.1117»
«CARD 4111 1111 1111 1111» «CARD 5555 5555 5555 4444»
card«CARD 2223003122003222»exp, «CARD 4111 - 1111 - 1111 - 1111»
«CARD ４１１１１１１１１１１１１１１１»
«IBAN DE89 3704 0044 0532 0130 00» and «IBAN gb82west12345698765432» please
to 12 «IBAN fr14-2004-1010-0505-0001-3m02-606» 50 euros, IBAN«IBAN NL91ABNA0417164300»
«PHONE +44 (0)20 7946 0958», «PHONE (+49) 30 901820», «PHONE +14155552671»
Try «PHONE 0044 20 7946 0958»
It is «PHONE (415) 555-2671» (or «PHONE 415.555.2671»), or («PHONE 1-800-234-5678»).
Danke, «PHONE 0171/2345678»; merci, «PHONE 06 12 34 56 78»; gracias, «PHONE 612 34 56 78»
Call me on «PHONE 07911123456» or «PHONE 07911123457» about order 4155552671.
Tel.: «PHONE 020 7946 0958» 2024-01-15, my number is «PHONE 4155552671»
«PHONE 212-555-0123»/«PHONE 212-555-0124»
[1] # «EMAIL jane@example.com»
«PHONE 415-555-2671» «PHONE 415-555-2672»x12 and «PHONE +1 555 123 4567»
""".strip().splitlines()

LEFT = """
Order 4111111111111112, 4155552671, #402-1234567-1234567, ORD-415-555-2671 and 4006381333931
My order number is 415-555-2671, and invoice no. 0171 2345678. Call about ticket 4155552671.
Call me on 2024-01-15 10:30, on 01.02.2024 or on 01/02/2024 1030. It was 1700000000123.
Call me about 41555526. My phone cost 1 234 567 890 €, $4155552671.
612.345.678, 1,234,567.89 or +12345678.90.
0.4111111111111111, +37.7749295, 192.168.10.20, ISBN 978-0-306-40615-7, 02134-1234, 2019-2024
DE89 3704 0044 0532 0130 01, logo@2x.png, @jane, numpy@1.26.4, 10 20 30 40 50 60 70
550e8400-e29b-41d4-a716-446655440000 and 0123456789 and 1 2 3 4 5 6 7 8 9 10
""".strip().splitlines()


def typed_and_expected(line):
    typed = expected = ""
    for index, part in enumerate(line.replace("»", "«").split("«")):
        kind, _, value = part.partition(" ")
        typed += value if index % 2 else part
        expected += f"[{kind}]" if index % 2 else part
    return typed, expected


@pytest.mark.parametrize("line", FOUND + LEFT)
def test_values_are_replaced_as_people_type_them_and_other_numbers_stay(line):
    typed, expected = typed_and_expected(line)
    assert ALL.text(typed) == expected


def test_only_the_named_kinds_are_replaced():
    text = "a@example.com 4111 1111 1111 1111"
    assert Redactor.of(["card"]).text(text) == "a@example.com [CARD]"
    assert Redactor.of([]).value(text) == text


def test_every_country_s_example_number_is_found():
    missed = []
    for region in sorted(phonenumbers.SUPPORTED_REGIONS):
        if number := phonenumbers.example_number_for_type(region, PhoneNumberType.MOBILE):
            typed = phonenumbers.format_number(number, PhoneNumberFormat.INTERNATIONAL)
            missed += [typed] * (ALL.text(f"Thanks, {typed}.") != "Thanks, [PHONE].")
    assert missed == []


def test_a_stand_in_is_found_again():
    for kind in KINDS.values():
        assert ALL.text(kind.stand_in) == kind.placeholder


def test_number_cells_are_read_with_their_column_s_name():
    row = {"mobilePhone": 4155552671, "order_id": 4155552671, "phone": {"number": "7911123456.0"}}
    row |= {"paid_with": [4111111111111111, 4111111111111111.0], "card": "4111111111111110"}
    row |= {"total": 0.4111111111111111, "created": 1700000000, "a@example.com": True}
    assert ALL.value(row) == {
        **{"mobilePhone": "[PHONE]", "order_id": 4155552671, "phone": {"number": "[PHONE]"}},
        **{"paid_with": ["[CARD]", "[CARD]"], "card": "[CARD]"},
        **{"total": 0.4111111111111111, "created": 1700000000, "[EMAIL]": True},
    }


def test_json_and_python_notation_inside_a_cell_stay_valid():
    def message(card, email, phone):
        arguments = json.dumps({"cards": [card], "to": f"Hi,\n{email}", "tel": phone, "n": 1.5})
        return {"arguments": arguments, "card": card}

    typed = message(4111111111111111, "jürgen@example.de", 4155552671)
    expected = message("[CARD]", "[EMAIL]", "[PHONE]")
    assert ALL.text(json.dumps(typed, indent=1)) == json.dumps(expected, indent=1)
    in_python = {"to": "Hi,\njane@example.com", "card": 4111111111111111}
    assert ast.literal_eval(ALL.text(repr(in_python))) == {"to": "Hi,\n[EMAIL]", "card": "[CARD]"}
    call = '<tool_call>{"card": 4111111111111111}</tool_call>'
    assert ALL.text(call) == '<tool_call>{"card": "[CARD]"}</tool_call>'


PIECES = [*' -./()+@\n\\"[]{}:,x0', "tel ", "order ", "4111", "1111 1111 1111", "415-555-2671"]
PIECES += ["07911123456", "+44 20 7946 0958", "NL91ABNA0417164300", "jane@example.com", " or "]


@settings(max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_a_second_redaction_changes_nothing(text):
    once = ALL.text(text)
    assert ALL.text(once) == once
