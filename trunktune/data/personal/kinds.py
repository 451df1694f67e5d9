"""The kinds of personal data, and how e-mail addresses, card numbers and IBANs are found.

Every search takes linear time: a pattern either never gives back what it has matched, or looks
only a bounded distance ahead.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

from trunktune.config import PersonalKind
from trunktune.data.personal.digits import DASHES, SPACES, Span, ascii_digits
from trunktune.data.personal.phones import PHONE_PLACEHOLDER, find_phones

# Scripts without spaces are left out, or an address would take the sentence around it along.
_LETTERS = "A-Za-zÀ-ÖØ-öø-ɏΑ-ωА-яЁё"
_LOCAL_PART = rf"[{_LETTERS}0-9_.+'-]"
_EMAIL = re.compile(
    rf"(?<!{_LOCAL_PART})({_LOCAL_PART}++)(?:[@＠]|%40)"
    rf"(?:[{_LETTERS}0-9-]++\.)+([{_LETTERS}]{{2,}}+)"
)
_IMAGE_SUFFIXES = {"png", "jpg", "jpeg", "gif", "svg", "webp"}  # As in `logo@2x.png`.
_ESCAPE_LETTERS = re.compile(r"(?<=\\)(?:[nrt]|u[0-9a-fA-F]{4})")

_GAP = rf"[{SPACES}{DASHES}.]{{0,3}}+"
_CARD_RUN = re.compile(rf"(?<!\d)(?<!\d\.)(?<!\b0,)\d{{4,}}+(?:{_GAP}\d++)*+")
_DIGITS = re.compile(r"\d+")
_CARD_NUMBER = re.compile(
    r"(?:4\d|5[0-8]|6\d|35|2[2-7])\d{14}"  # Visa, Mastercard, Maestro, Discover, JCB and others
    r"|3[47]\d{13}"  # American Express
    r"|3[0689]\d{12}"  # Diners Club
    r"|62\d{17}"  # UnionPay
)
_LONG_CARD_NUMBER = re.compile(r"[456]\d{18}")
_MAX_CARD_GROUPS = 5
_CARD_COLUMN = re.compile(r"card|karte|carte|tarjeta|\b(?:pan|cc)\b")
_ROUNDED_CARD_NUMBER = re.compile(r"[2-6]\d{14}0")

_IBAN_START = re.compile(rf"([A-Za-z]{{2}})[{SPACES}]?[0-9]{{2}}")


def find_emails(text: str, column: str) -> Iterator[Span]:
    if not ("@" in text or "%40" in text or "＠" in text):
        return
    for match in _EMAIL.finditer(text):
        # In quoted text, the `n` of a `\n` before the address is not part of it.
        escape = _ESCAPE_LETTERS.match(text, match.start())
        local_part = text[escape.end() if escape else match.start() : match.end(1)].lstrip(".'+-")
        if local_part and match[2].lower() not in _IMAGE_SUFFIXES:
            yield match.end(1) - len(local_part), match.end()


def find_cards(text: str, column: str) -> Iterator[Span]:
    """A card number has an issuer's prefix, that issuer's length, and a valid check digit."""
    # A spreadsheet keeps 15 digits of a number, and the lost check digit follows from those.
    if _CARD_COLUMN.search(column) and _ROUNDED_CARD_NUMBER.fullmatch(text):
        yield 0, len(text)
        return
    for run in _CARD_RUN.finditer(text):
        if len(run[0]) < 14:
            continue
        groups = list(_DIGITS.finditer(text, *run.span()))
        end = 0
        for index, group in enumerate(groups):
            if group.start() < end:
                continue
            following = [each[0] for each in groups[index : index + _MAX_CARD_GROUPS]]
            if count := _groups_in_card(following):
                end = groups[index + count - 1].end()
                yield group.start(), end


def _groups_in_card(groups: list[str]) -> int:
    """Return how many of the groups make a card number. An expiry date or a code may follow it."""
    from stdnum import luhn

    digits = ""
    for count, group in enumerate(groups, 1):
        if len(digits) + len(group) > 19:
            break
        digits += ascii_digits(group)
        # Many ids have 19 digits, so most cards of that length count only in groups.
        fits = _CARD_NUMBER.fullmatch(digits) or (count > 1 and _LONG_CARD_NUMBER.fullmatch(digits))
        if fits and luhn.is_valid(digits):
            return count
        if len(group) < 4:
            break
    return 0


def find_ibans(text: str, column: str) -> Iterator[Span]:
    """An IBAN has its country's length and structure, and valid check digits."""
    from stdnum import iban

    end = 0
    for start in _IBAN_START.finditer(text):
        pattern = _account_pattern(start[1].upper())
        account = pattern.match(text, start.end()) if pattern and start.start() >= end else None
        if account:
            compact = re.sub(r"[\W_]", "", start[0] + account[0])
            if iban.is_valid(compact, check_country=False):
                end = account.end()
                yield start.start(), end


@cache
def _account_pattern(country: str) -> re.Pattern[str] | None:
    """Return the pattern of what follows the check digits, if the country has IBANs."""
    from stdnum import numdb

    structure = numdb.get("iban").info(country)[0][1].get("bban", "")  # Such as `8!n10!n`.
    length = sum(map(int, re.findall(r"\d+", structure)))
    return re.compile(rf"(?:{_GAP}[A-Za-z0-9]){{{length}}}(?!\d)") if length else None


@dataclass(frozen=True)
class Kind:
    """`find` takes a text and, if the text is just a number, the words of its column's name."""

    plural: str
    placeholder: str
    find: Callable[[str, str], Iterator[Span]]
    stand_in: str
    """A made-up value, for a model that was trained on real ones and knows no placeholder."""


# In the order of replacement: an IBAN's digits may look like a card's, and those like a phone's.
KINDS: dict[PersonalKind, Kind] = {
    "email": Kind("e-mail addresses", "[EMAIL]", find_emails, "alex.morgan@example.com"),
    "iban": Kind("IBANs", "[IBAN]", find_ibans, "GB82 WEST 1234 5698 7654 32"),
    "card": Kind("card numbers", "[CARD]", find_cards, "4012 8888 8888 1881"),
    "phone": Kind("phone numbers", PHONE_PLACEHOLDER, find_phones, "+1 202 555 0143"),
}
