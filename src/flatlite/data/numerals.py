"""Numbers as people write them: with a decimal point or a comma, and with or without grouped digits."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError

# A number with a decimal point and no grouping.
NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)", re.I | re.A)
# Text with a digit, and otherwise only what numbers and their separators are made of.
ONLY_NUMBERS = re.compile(r"[-−+\d\s.,;|\"eE]*\d[-−+\d\s.,;|\"eE]*")
# A number whose digits are in groups, such as 1,204.5 or 1'234'567.
GROUPED = re.compile(
    r"[+\-−]?[1-9]\d{0,2}"
    r"(?P<grouping>[.,'’ \xa0\u202f])"
    r"(\d{2,3}(?P=grouping))*\d{3}"  # India has groups of two
    r"((?!(?P=grouping))[.,]\d*)?"  # decimals, after another mark
)

BOOLEANS = {"true": 1, "false": 0}
OTHER_MARK = {".": ",", ",": "."}

MAX_INTEGER_LENGTH = 21  # a sign and the 20 digits of 64 bits; longer integers are read as floats
MAX_CHECKED_LENGTH = 200  # of text that may be only numbers
TOO_LARGE = "it holds an integer that is too large for any input"


def number(text: str) -> int | float | None:
    """The value of a number with a decimal point and no grouping, or of true or false. None for any other text."""
    text = text.strip().replace("−", "-")
    if not NUMBER.fullmatch(text):
        return BOOLEANS.get(text.lower())
    if len(text) <= MAX_INTEGER_LENGTH and text.lstrip("+-").isdigit():
        return int(text)
    return float(text)


def is_only_numbers(text: str) -> bool:
    """Whether the start of some text holds nothing but numbers and separators."""
    return ONLY_NUMBERS.fullmatch(text[:MAX_CHECKED_LENGTH]) is not None


def as_array(values: Sequence[Any]) -> Array:
    """Python's numbers or strings as an array. If an integer needs more than 64 bits, all become floats."""
    array = np.array(values)
    if array.dtype != object:
        return array
    try:
        return array.astype(np.float64)
    except OverflowError:
        raise ArgumentError(TOO_LARGE) from None


@lru_cache(4096)
def values_by_mark(cell: str) -> dict[str, int | float]:
    """A cell's value under each decimal mark that it can be read with. For 1,204 that is {".": 1204, ",": 1.204}."""
    grouped = GROUPED.fullmatch(cell)
    values = {}
    for mark, other_mark in OTHER_MARK.items():
        digits = cell
        if grouped and grouped["grouping"] != mark:
            digits = cell.replace(grouped["grouping"], "")
        if other_mark in digits:
            continue
        value = number(digits.replace(mark, "."))
        if value is not None:
            values[mark] = value
    return values
