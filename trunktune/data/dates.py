"""Read times as people, spreadsheets and programs write them, in seconds since 1970 in UTC."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache

from dateutil import parser

from trunktune.data.cells import BadRecord
from trunktune.errors import UserError

SECONDS_PER_DAY = 86_400
MAX_DATE_CHARACTERS = 100
# A bare number is a time only if it falls into these years, in which no two units overlap.
_PLAUSIBLE_SECONDS = range(631_152_000, 4_102_444_800)  # 1990 to 2099
_SERIAL_NUMBER_OF_1970 = 25_569  # Spreadsheets count days.
NUMBER = re.compile(r"\d+([.,]\d+)?")
_DAY_AND_MONTH = re.compile(r"(?<![\d:])(\d{1,2})([./ -]) ?(\d{1,2})\2 ?(\d{4}|\d{2})(?!\d)")
_YEAR_FIRST = re.compile(r"\d{4}\D")
# JavaScript writes `GMT+0100 (Central European Time)`, whose sign dateutil would turn round.
_ZONE_NAME_BESIDE_OFFSET = re.compile(r"(GMT|UTC)(?=[+-])|\(.*\)$")
_NO_YEAR = datetime(4, 1, 1)
_REMEDY = "Write the dates with the year first, as in 2026-03-04, or with the month's name."


@dataclass(frozen=True)
class Readings:
    """A cell's time under each order of day and month. An impossible order gives None."""

    day_first: float | None
    month_first: float | None


@lru_cache(maxsize=4096)
def read_time(text: str) -> Readings:
    """Return the times that a cell may mean. One without a zone is taken to be in UTC."""
    text = " ".join(text.split())
    with suppress(ValueError, OverflowError):
        if len(text) <= MAX_DATE_CHARACTERS:
            if match := None if _YEAR_FIRST.match(text) else _DAY_AND_MONTH.search(text):
                return _in_both_orders(text, match)
            seconds = read_numeric_time(text) if NUMBER.fullmatch(text) else _parse(text)
            return Readings(seconds, seconds)
    raise BadRecord(f"{text!r:.60} is not a date. Write it as in 2026-03-04 or 2026-03-04 14:30.")


def day_of(seconds: float) -> date:
    return datetime.fromtimestamp(seconds, UTC).date()


def week_of(time: datetime) -> date:
    """Return the Monday on which the week begins."""
    day = time.date()
    return day - timedelta(days=day.weekday())


@dataclass
class DateOrder:
    """Decides from a whole column whether the day or the month comes first.

    Each field describes the first cell of its kind.
    """

    only_day_first: str = ""
    only_month_first: str = ""
    either: str = ""

    def add(self, readings: Readings, text: str, origin: str) -> None:
        if readings.day_first == readings.month_first:
            return
        cell = f"{text!r} ({origin})"
        if readings.month_first is None:
            self.only_day_first = self.only_day_first or cell
        elif readings.day_first is None:
            self.only_month_first = self.only_month_first or cell
        else:
            self.either = self.either or cell

    def is_day_first(self) -> bool:
        if self.only_day_first and self.only_month_first:
            raise UserError(
                "data.time_column: the dates contradict each other. The day comes first in "
                f"{self.only_day_first}, and the month in {self.only_month_first}. {_REMEDY}"
            )
        if self.either and not (self.only_day_first or self.only_month_first):
            raise UserError(
                f"data.time_column: the order of day and month is ambiguous in {self.either}, and "
                f"no date in the column has a day above 12 to decide it. {_REMEDY}"
            )
        return bool(self.only_day_first)


def _in_both_orders(text: str, match: re.Match[str]) -> Readings:
    """Try each order by itself, because dateutil silently swaps one that is impossible."""
    first, _, second, year = match.groups()
    full_year = parser.parserinfo().convertyear(int(year), century_specified=len(year) == 4)

    def attempt(day: str, month: str) -> float | None:
        try:
            iso = date(full_year, int(month), int(day)).isoformat()
        except ValueError:
            return None
        return _parse(text[: match.start()] + iso + text[match.end() :])

    readings = Readings(attempt(first, second), attempt(second, first))
    if readings == Readings(None, None):
        raise ValueError(text)
    return readings


def read_numeric_time(text: str) -> float:
    """Read a spreadsheet's serial number, a Unix time from seconds to nanoseconds, or 20260304."""
    number = float(text.replace(",", "."))
    as_serial_number = (number - _SERIAL_NUMBER_OF_1970) * SECONDS_PER_DAY
    for seconds in (as_serial_number, number, number / 1e3, number / 1e6, number / 1e9):
        if _PLAUSIBLE_SECONDS.start <= seconds < _PLAUSIBLE_SECONDS.stop:
            return round(seconds, 3)
    digits = text.removesuffix(".0")
    if len(digits) not in (8, 12, 14) or not digits.startswith(("19", "20")):
        raise ValueError(text)
    return _parse(digits)


def _parse(text: str) -> float:
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        text = _ZONE_NAME_BESIDE_OFFSET.sub("", text)
        # The name of a zone may mean several, and the result must not depend on this machine's.
        time = parser.parse(text, default=_NO_YEAR, tzinfos=lambda name, offset: offset or 0)
    if not 1000 <= time.year < 9999:
        raise ValueError(text)
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
