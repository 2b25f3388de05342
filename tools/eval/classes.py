"""Matching each label in the data to one of the model's classes: by number, by name, or by sorted order."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from flatlite.base.errors import ArgumentError
from flatlite.data.numerals import number
from flatlite.predict.labels import BACKGROUND
from flatlite.tools.eval.samples import Truth

PREFIXED = re.compile(r"([a-z]?\d+)[\s_.:)-]+(\D.*)", re.I | re.A)  # 03_cat, or n01440764 tench
MAX_LISTED = 10  # names in a message


def match_classes(
    truths: Sequence[Truth], names: Sequence[str] | None, count: int, notes: list[str]
) -> tuple[dict[Truth, int], list[str]]:
    """The index of each label's class, and a name for each of the model's `count` classes.

    `names` are the model's own, if it has any. One name for two classes is that of the second.
    """
    texts = [truth for truth in truths if isinstance(truth, str)]  # the others come from one-hot rows
    numbers = _whole_numbers(texts)
    if names and len(names) < count:
        names = [_name_of_negative_class(names[0], texts, numbers), names[0]]

    indices: dict[str, int] = {}
    if not texts:
        last = max(map(int, truths), default=0)
        if last >= count:
            raise ArgumentError(f"a one-hot label marks class {last}, but the model has {count} classes")
    elif len(numbers) == len(texts):
        indices = _by_number(numbers, names or (), count, notes)
    elif names:
        indices = _by_name(texts, names, numbers)
    else:
        indices = _by_order(texts, count, notes)

    classes = {truth: indices[truth] if isinstance(truth, str) else truth for truth in truths}
    return classes, list(names) if names else _names_from_labels(indices, numbers, count)


def spelled_alike(ours: Sequence[str], theirs: Sequence[str]) -> bool:
    """Whether two models' classes have the same names. They are paired from the end, as a list may lack the first."""
    pairs = zip(reversed(ours), reversed(theirs), strict=False)
    return all(_normalized(one) == _normalized(other) for one, other in pairs)


def _whole_numbers(texts: Iterable[str]) -> dict[str, int]:
    """The value of each text that is a whole number."""
    numbers = {}
    for text in texts:
        value = number(text)
        if value is not None and value % 1 == 0:
            numbers[text] = int(value)
    return numbers


def _name_of_negative_class(positive: str, texts: Sequence[str], numbers: Mapping[str, int]) -> str:
    """A name for class 0 of a model that names only class 1: the data's other word, if it has one beside that class."""
    others = [text for text in texts if text not in numbers and _normalized(text) != _normalized(positive)]
    if others and len(others) < len(texts):
        return others[0]
    return f"not {positive}"


def _names_from_labels(indices: Mapping[str, int], numbers: Mapping[str, int], count: int) -> list[str]:
    """Name each class by its first label that says more than the class's index, or else by that index."""
    names: dict[int, str] = {}
    for text, index in indices.items():
        if numbers.get(text) != index:
            names.setdefault(index, text)
    return [names.get(index, str(index)) for index in range(count)]


def _normalized(name: str) -> str:
    """A name without letter case, blanks, underscores, inner hyphens, leading zeros and a last full stop."""
    name = unicodedata.normalize("NFKC", name).casefold()
    name = re.sub(r"(?<![\d.])0+(?=\d)", "", name)
    return re.sub(r"[\s_]+|(?<=\w)-(?=\w)|\.$", "", name)


def _aliases(name: str) -> list[str]:
    """All that a name may go by, normalised: itself, its synonyms between commas, and those without a leading number.

    A prefix that starts with a letter, such as the WordNet ID n01440764, is an alias too.
    """
    aliases = [name, *name.split(",")]
    if prefixed := PREFIXED.fullmatch(name):
        prefix, rest = prefixed.groups()
        aliases += [rest, *rest.split(",")]
        if prefix[0].isalpha():
            aliases.append(prefix)
    return [_normalized(alias) for alias in aliases]


class _NameIndex:
    """The model's classes, looked up under one way of spelling. `spellings` gives the forms that a name has in it."""

    def __init__(self, names: Sequence[str], spellings: Callable[[str], list[str]]) -> None:
        self._spellings = spellings
        self._classes: dict[str, set[int]] = defaultdict(set)
        for index, name in enumerate(names):
            for spelling in spellings(name):
                self._classes[spelling].add(index)

    def find(self, text: str) -> set[int]:
        """The classes that share a spelling with `text`."""
        return {index for spelling in self._spellings(text) for index in self._classes.get(spelling, ())}


def _by_name(texts: Sequence[str], names: Sequence[str], numbers: Mapping[str, int]) -> dict[str, int]:
    """Match each label under the strictest spelling at which any name fits it. Failing that, a number is an index."""
    strictest_first = [
        _NameIndex(names, lambda name: [name]),
        _NameIndex(names, lambda name: [_normalized(name)]),
        _NameIndex(names, _aliases),
    ]

    def class_of(text: str) -> int:
        for name_index in strictest_first:
            fitting = name_index.find(text)
            if len(fitting) == 1:
                return fitting.pop()
            if fitting:
                options = " or ".join(f"{names[index]!r} ({index})" for index in sorted(fitting)[:5])
                raise ArgumentError(f"the class {text!r} could be {options}: call it by its number")
        if text in numbers and 0 <= numbers[text] < len(names):
            return numbers[text]
        close = difflib.get_close_matches(text.lower(), names, 3)
        known = f"the nearest are {_listed(close)}" if close else f"those are {_listed(names)}"
        raise ArgumentError(f"the class {text[:60]!r} is not one of the model's: {known}. Rename it, or give --labels")

    return {text: class_of(text) for text in texts}


def _by_number(numbers: Mapping[str, int], names: Sequence[str], count: int, notes: list[str]) -> dict[str, int]:
    """Match labels that are all numbers: to classes with those names, else as indices, else in ascending order."""
    present = sorted(set(numbers.values()))
    lowest = present[0]
    highest = present[-1]
    names_as_numbers = [number(name) for name in names]
    if all(names_as_numbers.count(value) == 1 for value in present):
        indices = {value: names_as_numbers.index(value) for value in present}
        if any(value != index for value, index in indices.items()):
            notes.append("the data's numbers are taken for the classes' names, not their positions")
    elif lowest >= 0 and highest < count:
        indices = {value: value for value in present}
        notes.append("the data's numbers are taken for the classes' positions, from 0")
        if names and BACKGROUND.fullmatch(names[0]) and highest < count - 1:
            notes.append(f"class 0 is {names[0]!r}; if the data does not count it, its numbers are each 1 too low")
    elif len(present) == count:
        indices = {value: index for index, value in enumerate(present)}
        notes.append(f"the data's numbers {lowest} to {highest} are taken for the classes 0 to {count - 1}")
    else:
        raise ArgumentError(
            f"the labels run from {lowest} to {highest}, but the model's classes from 0 to {count - 1}: "
            "give --labels, with each class's number in the data on a line"
        )
    return {text: indices[value] for text, value in numbers.items()}


def _by_order(texts: Sequence[str], count: int, notes: list[str]) -> dict[str, int]:
    """Match words to classes that have no names: by the numbers that they start with, or sorted, as training tools do.

    Tools sort in different ways, so the order must be the same in all of them.
    """
    distinct_count = len(set(map(_normalized, texts)))
    prefixes = _leading_numbers(texts)
    if len(prefixes) == len(texts) and len(set(prefixes.values())) == distinct_count:
        return _by_number(prefixes, (), count, notes)
    advice = "give --labels, with the model's classes in order, one a line"
    if distinct_count != count:
        raise ArgumentError(
            f"the model has {count} classes with no names, and the data {distinct_count} ({_listed(texts)}): {advice}"
        )

    def in_order(sort_key: Callable[[str], str]) -> list[str]:
        """One spelling of each class, sorted."""
        return list({_normalized(text): text for text in sorted(texts, key=sort_key)}.values())

    ordered = in_order(str.casefold)
    other_orders = [in_order(_natural_sort_key)]
    if len(texts) == count:  # each has one spelling, so its letter case may have counted
        other_orders.append(in_order(str))
    if any(other != ordered for other in other_orders):
        raise ArgumentError(f"the model names no classes, and {_listed(texts)} can be sorted in two ways: {advice}")
    notes.append(f"the model names no classes, so they are taken to be {_listed(ordered)}; if not, {advice}")
    indices = {_normalized(text): index for index, text in enumerate(ordered)}
    return {text: indices[_normalized(text)] for text in texts}


def _leading_numbers(texts: Iterable[str]) -> dict[str, int]:
    """The number before each text that has one, as 3 for "03_cat"."""
    numbers = {}
    for text in texts:
        prefixed = PREFIXED.fullmatch(text)
        if prefixed and prefixed[1].isdecimal():
            numbers[text] = int(prefixed[1])
    return numbers


def _natural_sort_key(text: str) -> str:
    """Sorts "c2" before "c10", by padding each number with zeros."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), text.casefold())


def _listed(names: Iterable[str]) -> str:
    """Names for a message, with the middle of a long list left out."""
    shown = [repr(name[:40]) for name in names]
    if len(shown) > MAX_LISTED:
        shown = [*shown[: MAX_LISTED - 2], "...", shown[-1]]
    return ", ".join(shown)
