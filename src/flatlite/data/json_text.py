"""Parsing JSON and JSON Lines, with errors that a user can act on."""

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError
from flatlite.data.numerals import TOO_LARGE, as_array, number


def json_texts(lines: Iterator[str]) -> Iterator[tuple[int, str]]:
    """The text of each value in JSON Lines as it arrives, with its line's number. Plain JSON is a single value."""
    is_first = True
    for line_number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        if is_first and _leaves_json_open(line):
            yield line_number, line + "".join(lines)
            return
        yield line_number, line.rstrip()
        is_first = False


def parse_json(text: str, first_line: int = 1) -> Any:
    """Parse one JSON value. `first_line` is the line of its file that it starts on."""
    try:
        return json.loads(text, object_pairs_hook=_object_without_repeats)
    except json.JSONDecodeError as error:
        where = f"line {first_line + error.lineno - 1}, column {error.colno}"
        nearby = text[error.pos : error.pos + 20].partition("\n")[0].strip()
        if nearby:
            where += f", at {nearby!r}"
        raise ArgumentError(f"it is not valid JSON: {error.msg.lower()} ({where})") from None
    except ArgumentError:  # it is a ValueError too
        raise
    except ValueError:  # Python's limit on digits
        raise ArgumentError(TOO_LARGE) from None
    except RecursionError:
        raise ArgumentError("its JSON is nested too deeply") from None


def _object_without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A JSON object as a dict. Refuses a repeated key, of which `json` would silently keep the last."""
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise ArgumentError(f"the key {key!r} appears twice")
        fields[key] = value
    return fields


def _leaves_json_open(line: str) -> bool:
    """Whether a line opens more brackets than it closes, so that its JSON value goes on past it."""
    without_strings = re.sub(r'"(\\.|[^"\\])*"', "", line)
    opened = without_strings.count("[") + without_strings.count("{")
    closed = without_strings.count("]") + without_strings.count("}")
    return opened > closed


def json_array(value: Any, *, as_strings: bool) -> Array:
    """Parsed JSON as an array of numbers, which may have been written in quotes, or with `as_strings` of strings."""
    items = np.array(value, object)
    values = []
    for flat_index, item in enumerate(items.reshape(-1)):
        if isinstance(item, list):
            raise ArgumentError("its lists have different lengths, so they are not an array")
        parsed = number(item) if isinstance(item, str) and not as_strings else item
        is_valid = isinstance(parsed, str) if as_strings else isinstance(parsed, int | float)
        if not is_valid:
            position = [int(index) for index in np.unravel_index(flat_index, items.shape)]
            wanted = "string" if as_strings else "number"
            raise ArgumentError(f"{json.dumps(item)[:40]} at {position} is not a {wanted}")
        values.append(parsed)
    return as_array(values).reshape(items.shape)
