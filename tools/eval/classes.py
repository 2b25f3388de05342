"""Which of the model's classes each label in the data stands for."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from flatlite.base.errors import ArgumentError
from flatlite.tools.eval.samples import Truth
from flatlite.tools.io.text import number
from flatlite.tools.predict.labels import BACKGROUND

PREFIXED = re.compile(r"([a-z]?\d+)[\s_.:)-]+(\D.*)", re.I | re.A)  # 03_cat, or n01440764 tench


def match_classes(
    truths: Sequence[Truth], names: Sequence[str] | None, count: int, notes: list[str]
) -> tuple[dict[Truth, int], list[str]]:
    """Each label's class, and each class's name. One name for two classes is that of the second."""
    texts = [truth for truth in truths if isinstance(truth, str)]
    numbers = {text: int(value) for text in texts if (value := number(text)) is not None and value % 1 == 0}
    if names and len(names) < count:
        others = [text for text in texts if text not in numbers and _key(text) != _key(names[0])]
        names = [others[0] if others and len(others) < len(texts) else f"not {names[0]}", names[0]]
    found: dict[str, int] = {}
    if not texts:
        if (last := max(map(int, truths), default=0)) >= count:
            raise ArgumentError(f"a one-hot label marks class {last}, but the model has {count} classes")
    elif len(numbers) == len(texts):
        found = _by_number(numbers, names or (), count, notes)
    elif names:
        found = _by_name(texts, names, numbers)
    else:
        found = _by_order(texts, count, notes)
    if not names:
        spelled = {index: text for text, index in reversed(found.items()) if numbers.get(text) != index}
        names = [spelled.get(index, str(index)) for index in range(count)]
    return {truth: found[truth] if isinstance(truth, str) else truth for truth in truths}, list(names)


def spelled_alike(ours: Sequence[str], theirs: Sequence[str]) -> bool:
    return all(_key(one) == _key(other) for one, other in zip(reversed(ours), reversed(theirs), strict=False))


def _key(name: str) -> str:
    """Without letter case, blanks, underscores, inner hyphens, leading zeros and a last full stop."""
    name = re.sub(r"(?<![\d.])0+(?=\d)", "", unicodedata.normalize("NFKC", name).casefold())
    return re.sub(r"[\s_]+|(?<=\w)-(?=\w)|\.$", "", name)


def _aliases(name: str) -> Iterable[str]:
    prefixed = PREFIXED.fullmatch(name)
    parts = [prefixed[2], *prefixed[2].split(","), *[prefixed[1]] * prefixed[1][0].isalpha()] if prefixed else []
    return map(_key, [name, *name.split(","), *parts])


def _by_name(texts: Sequence[str], names: Sequence[str], numbers: Mapping[str, int]) -> dict[str, int]:
    """By the strictest spelling under which any name fits."""
    spellings: list[Callable[[str], Iterable[str]]] = [lambda name: [name], lambda name: [_key(name)], _aliases]
    tables: list[dict[str, set[int]]] = [defaultdict(set) for _ in spellings]
    for spell, table in zip(spellings, tables, strict=True):
        for index, name in enumerate(names):
            for spelling in spell(name):
                table[spelling].add(index)

    def find(text: str) -> int:
        for spell, table in zip(spellings, tables, strict=True):
            if len(fitting := {index for spelling in spell(text) for index in table.get(spelling, ())}) == 1:
                return fitting.pop()
            if fitting:
                options = " or ".join(f"{names[index]!r} ({index})" for index in sorted(fitting)[:5])
                raise ArgumentError(f"the class {text!r} could be {options}: call it by its number")
        if 0 <= numbers.get(text, -1) < len(names):
            return numbers[text]
        close = difflib.get_close_matches(text.lower(), names, 3)
        known = f"the nearest are {_some(close)}" if close else f"those are {_some(names)}"
        raise ArgumentError(f"the class {text[:60]!r} is not one of the model's: {known}. Rename it, or give --labels")

    return {text: find(text) for text in texts}


def _by_number(numbers: Mapping[str, int], names: Sequence[str], count: int, notes: list[str]) -> dict[str, int]:
    present = sorted(set(numbers.values()))
    named = [number(name) for name in names]
    if all(named.count(value) == 1 for value in present):
        indices = {value: named.index(value) for value in present}
        if any(value != index for value, index in indices.items()):
            notes.append("the data's numbers are taken for the classes' names, not their positions")
    elif present[0] >= 0 and present[-1] < count:
        indices = {value: value for value in present}
        notes.append("the data's numbers are taken for the classes' positions, from 0")
        if names and BACKGROUND.fullmatch(names[0]) and present[-1] < count - 1:
            notes.append(f"class 0 is {names[0]!r}; if the data does not count it, its numbers are each 1 too low")
    elif len(present) == count:
        indices = {value: index for index, value in enumerate(present)}
        notes.append(f"the data's numbers {present[0]} to {present[-1]} are taken for the classes 0 to {count - 1}")
    else:
        raise ArgumentError(
            f"the labels run from {present[0]} to {present[-1]}, but the model's classes from 0 to {count - 1}: "
            "give --labels, with each class's number in the data on a line"
        )
    return {text: indices[value] for text, value in numbers.items()}


def _by_order(texts: Sequence[str], count: int, notes: list[str]) -> dict[str, int]:
    """With no names to go by: by the numbers that the labels start with, or sorted, as training tools do."""
    prefixes = {text: found[1] for text in texts if (found := PREFIXED.fullmatch(text)) and found[1].isdecimal()}
    keys = sorted(set(map(_key, texts)))
    if len(prefixes) == len(texts) and len(set(map(int, prefixes.values()))) == len(keys):
        return _by_number({text: int(prefix) for text, prefix in prefixes.items()}, (), count, notes)
    advice = "give --labels, with the model's classes in order, one a line"
    if len(keys) != count:
        raise ArgumentError(
            f"the model has {count} classes with no names, and the data {len(keys)} ({_some(texts)}): {advice}"
        )

    def in_order(by: Callable[[str], str]) -> list[str]:
        return list({_key(text): text for text in sorted(texts, key=by)}.values())

    ordered = in_order(str.casefold)
    others = [in_order(lambda text: re.sub(r"\d+", lambda digits: digits[0].zfill(20), text.casefold()))]
    others += [in_order(str)] * (len(texts) == count)  # if each has one spelling, its letter case may have counted
    if any(other != ordered for other in others):
        raise ArgumentError(f"the model names no classes, and {_some(texts)} can be sorted in two ways: {advice}")
    notes.append(f"the model names no classes, so they are taken to be {_some(ordered)}; if not, {advice}")
    indices = {_key(text): index for index, text in enumerate(ordered)}
    return {text: indices[_key(text)] for text in texts}


def _some(names: Iterable[str]) -> str:
    shown = [repr(name[:40]) for name in names]
    return ", ".join(shown if len(shown) <= 10 else [*shown[:8], "...", shown[-1]])
