"""Find phone numbers, with `phonenumbers`.

Almost any ten digits are a valid number in some country. So one without a country code must also
be written as a phone number is, or follow a word or stand in a column that says it is one.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING

from trunktune.data.personal.digits import DASHES, SPACES, Span, ascii_digits

if TYPE_CHECKING:
    from phonenumbers import PhoneNumber

PHONE_PLACEHOLDER = "[PHONE]"
MIN_DIGITS = 7
MAX_DIGITS = 17
MAX_PARTS = 7
MAX_PARTS_IN_A_RUN = 16
"""More numbers in a row are a table, whose neighbouring cells are not read as one number."""
CONTEXT_CHARACTERS = 48
# A number without a country code is tried in these. Between them they fit most other countries'.
_REGIONS = (
    *("US", "GB", "DE", "FR", "ES", "IT", "NL", "BE", "CH", "AT", "PL", "PT", "SE", "DK", "NO"),
    *("IE", "RU", "UA", "TR", "IN", "CN", "JP", "KR", "ID", "AU", "BR", "MX", "ZA", "NG", "CA"),
)

_RUN = re.compile(rf"(?:\(?\+[{SPACES}]?)?\(?\d++(?:[{SPACES}{DASHES}./()]{{1,3}}+\d++)*+")
# A slash ends a part only after so much that it must stand between two whole numbers.
_PART = re.compile(rf"(?:\(?\+[{SPACES}]?)?\(?\d(?:(?:[^{SPACES}/]|(?<![^{SPACES}/]{{8}})/)*\d)?")
# A date, a range of years, a decimal or an IP address.
_OTHER_NUMBER = re.compile(
    r"(?:19|20)\d\d([-/.])[01]?\d\1[0-3]?\d|[0-3]?\d([-/.])[0-3]?\d\2(?:19|20)?\d\d"
    r"|(?:19|20)\d\d[-–/](?:19|20)\d\d|\+?(?!0\d)\d+\.\d+|(?:\d{1,3}\.){3}\d{1,3}"
)
_THOUSANDS = re.compile(rf"[1-9]\d{{0,2}}(?:[{SPACES}.]\d{{3}})+")
_US_POSTAL_CODE = re.compile(r"\d{5}-\d{4}")
_AREA_CODE = re.compile(r"\(\d{2,5}\)|0[1-9]\d{0,3}\D")

_PHONE_NOUNS = (
    r"\w*phone\w*|t[eé]l|t[eé]l[eé]fon\w*|mobile?|m[oó]vil|cell|celular|fax|whatsapp|msisdn"
    r"|landline|hotline|handy\w*|rufnummer|portable|тел|телефон\w*|(?:my|contact) (?:new )?number"
)
_PHONE_VERBS = r"call\w*|dial|ring|sms|(?:text|reach|contact) (?:me|us|him|her)|ruf\w*|appel\w*"
_ID_NOUNS = (
    r"order|invoice|ticket|case|ref|reference|tracking|account|customer|transaction|booking|id"
    r"|contract|serial|policy|isbn|sku|code|bestell\w*|rechnung\w*|auftrag\w*|commande|pedido"
)
_PHONE_COLUMN = re.compile(rf"\b(?:{_PHONE_NOUNS})\b")
_ID_COLUMN = re.compile(rf"\b(?:{_ID_NOUNS})\b")
# The words in between have no digit, bracket or @, so replacing a value changes no later result.
_AFTER_PHONE_WORD = re.compile(
    rf"(?:(?<!\[)\b(?:{_PHONE_NOUNS}|{_PHONE_VERBS})\b\.?|电话|手机|電話)"
    r"(?:[\s:：=,'\"#_-]*+(?!about|regarding)[^\W\d_]++){0,4}[\s:：=,.'\"#-]*\Z"
    rf"|{re.escape(PHONE_PLACEHOLDER)}[\s,;/]*(?:or|and)?\s*\Z",
    re.IGNORECASE,
)
_AFTER_ID_WORD = re.compile(
    rf"(?:\b|_)(?:{_ID_NOUNS})(?:[\s_-]*(?:number|no|nr|is|was)\b)*[\s:=.'\"#]*\Z", re.IGNORECASE
)
# A letter after a backslash is an escape in quoted text, and an x begins an extension.
_JOINED_TO_THE_LEFT = re.compile(r"(?:(?<!\\)[A-Za-z][-_]?|[$€£¥] ?|\d[,:]|_)\Z")
_JOINED_TO_THE_RIGHT = re.compile(
    r"(?!x\d|ext)[-_]?[A-Za-z]|[,:]\d\d?(?!\d)|,\d{3}\b(?![-. ]\d)| ?(?:[%$€£]|EUR|USD|GBP)"
)


def find_phones(text: str, column: str) -> Iterator[Span]:
    end = 0
    for run in _RUN.finditer(text):
        if len(run[0]) < MIN_DIGITS:
            continue
        parts = list(_PART.finditer(text, *run.span()))
        max_parts = MAX_PARTS if len(parts) <= MAX_PARTS_IN_A_RUN else 1
        for index, first in enumerate(parts):
            start = first.start()
            if start < end:
                continue
            before = text[max(end, start - CONTEXT_CHARACTERS) : start]
            if end and start - end < CONTEXT_CHARACTERS:
                before = PHONE_PLACEHOLDER + before
            candidate = parts[index : index + max_parts]
            if span := _longest_number(text, candidate, len(parts), before, column):
                end = span[1]
                yield span


def _longest_number(
    text: str, parts: list[re.Match[str]], parts_in_run: int, before: str, column: str
) -> Span | None:
    """Return the phone number that begins with the first part, if there is one."""
    start = parts[0].start()
    for count in range(len(parts), 0, -1):
        end = parts[count - 1].end()
        if not MIN_DIGITS <= end - start <= 3 * MAX_DIGITS or _JOINED_TO_THE_RIGHT.match(text, end):
            continue
        if any(_OTHER_NUMBER.fullmatch(part[0]) for part in parts[:count]):
            continue
        typed = text[start:end]
        if count < len(parts) and _THOUSANDS.fullmatch(text, start, parts[count].end()):
            continue
        if typed.startswith("(") and ")" not in typed:
            typed = typed[1:]
        if _is_phone(typed, before, column, stands_alone=count == parts_in_run):
            return end - len(typed), end
    return None


def _is_phone(typed: str, before: str, column: str, stands_alone: bool) -> bool:
    """A number `stands_alone` if no other one is next to it, with just a space between."""
    digits = ascii_digits(typed)
    if not MIN_DIGITS <= len(digits) <= MAX_DIGITS:
        return False
    if "+" in typed:
        return _is_international(digits, may_be_unassigned=stands_alone)
    if _JOINED_TO_THE_LEFT.search(before[-3:]):
        return False
    if _ID_COLUMN.search(column) and not _PHONE_COLUMN.search(column):
        return False
    is_grouped = not typed.isdecimal()
    is_announced = _PHONE_COLUMN.search(column) or _AFTER_PHONE_WORD.search(before)
    if is_announced and (is_grouped or len(digits) > MIN_DIGITS):
        is_valid = _is_international(digits.removeprefix("00")) or _is_national(digits)
    else:
        is_valid = is_grouped and _is_written_as_a_phone(typed, digits, stands_alone)
    return is_valid and not _AFTER_ID_WORD.search(before)


def _is_written_as_a_phone(typed: str, digits: str, stands_alone: bool) -> bool:
    if len(digits) < 9 or _THOUSANDS.fullmatch(typed) or _US_POSTAL_CODE.fullmatch(typed):
        return False
    if digits.startswith("00"):
        return stands_alone and _is_international(digits[2:])
    has_area_code = _AREA_CODE.match(typed)
    if has_area_code and stands_alone and len(digits) > 9:
        return _is_national(digits)
    if not (has_area_code or stands_alone or len(typed.split()) == 1):
        return False
    return _group_lengths(typed) in _usual_groupings(digits)


def _is_international(digits: str, may_be_unassigned: bool = False) -> bool:
    import phonenumbers

    with suppress(phonenumbers.NumberParseException):
        number = phonenumbers.parse(f"+{digits}")
        length = phonenumbers.is_possible_number_with_reason(number)
        has_full_length = length == phonenumbers.ValidationResult.IS_POSSIBLE and len(digits) > 9
        return (may_be_unassigned and has_full_length) or phonenumbers.is_valid_number(number)
    return False


def _is_national(digits: str) -> bool:
    return any(True for _ in _national_readings(digits))


def _national_readings(digits: str) -> Iterator["PhoneNumber"]:
    import phonenumbers

    for region in _REGIONS:
        with suppress(phonenumbers.NumberParseException):
            number = phonenumbers.parse(digits, region)
            if phonenumbers.is_valid_number_for_region(number, region):
                yield number


@lru_cache(maxsize=1024)
def _usual_groupings(digits: str) -> set[tuple[int, ...]]:
    """Return how the countries in which the number is valid group its digits."""
    from phonenumbers import PhoneNumberFormat, format_number

    groupings = set()
    for number in _national_readings(digits):
        national = _group_lengths(format_number(number, PhoneNumberFormat.NATIONAL))
        international = _group_lengths(format_number(number, PhoneNumberFormat.INTERNATIONAL))
        groupings |= {national, international, international[1:]}
    return groupings


def _group_lengths(typed: str) -> tuple[int, ...]:
    return tuple(map(len, re.findall(r"\d+", typed)))
