"""What the searches for numbers share: the ways in which people type and separate digits."""

import re

Span = tuple[int, int]

# Both are meant for a character class. Pasted text often has a non-breaking space or hyphen.
SPACES = r" \u00a0\u2009\u202f\u3000"
DASHES = r"\-\u2010-\u2015\u2212\uff0d"


def ascii_digits(text: str) -> str:
    """Return just the digits of a text, in whatever script they were typed."""
    digits = re.sub(r"\D", "", text)
    return digits if digits.isascii() else "".join(str(int(digit)) for digit in digits)
