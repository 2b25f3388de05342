"""What each usual range of pixels would give, for the refusal of a model that does not tell its own."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import FlatliteError, UnknownRangeError
from flatlite.data.pixel_ranges import PixelRange
from flatlite.data.ports import Endpoint
from flatlite.predict.answers.answer import Answer
from flatlite.predict.preprocessing import candidate_ranges
from flatlite.predict.ranking import Entry

SHOWN_ENTRIES = 3  # classes or boxes, for each range
SHOWN_OUTPUTS = 2


def with_trials(error: UnknownRangeError, endpoint: Endpoint, trial: Callable[[PixelRange], str]) -> UnknownRangeError:
    """The refusal, with a line for each range that the input could have: its option, and what `trial` says of it."""
    port = next(port for port in endpoint.inputs if port.index == error.input_index)
    outcomes = {}
    for candidate in candidate_ranges(port):
        try:
            outcomes[candidate.flags] = trial(candidate)
        except FlatliteError as failure:
            outcomes[candidate.flags] = f"fails: {failure}"
        if endpoint.has_state():
            endpoint.graph.reset()
    width = max(map(len, outcomes))
    lines = [f"  {flags:{width}}  {outcome}" for flags, outcome in outcomes.items()]
    return UnknownRangeError(f"{error.headline}. Each would give:", error.input_index, tuple(lines))


def in_brief(arrays: Mapping[str, Array], rankings: Mapping[str, Any], answer: Answer | None) -> str:
    """A result in one line: its answer, or else its best classes, or else the extent of its outputs."""
    if answer:
        title, entries = next(iter(answer.lists.items()))
        count = f"{len(entries)} in all, " if len(entries) > SHOWN_ENTRIES else ""
        return f"{title}: {count}{_listed(entries) or 'none'}"
    if len(rankings) == 1:
        (ranking,) = rankings.values()
        return _listed(ranking if isinstance(ranking[0], dict) else ranking[0])  # of a batch, the first sample's

    extents = []
    for name, array in list(arrays.items())[:SHOWN_OUTPUTS]:
        if array.dtype.kind not in "biuf" or not array.size:
            extents.append(f"{name}: {array.reshape(-1)[:SHOWN_ENTRIES].tolist()}")
        elif array.size == 1:
            extents.append(f"{name}: {float(array.item()):.3g}")
        else:
            with np.errstate(all="ignore"):
                extents.append(f"{name}: {float(array.min()):.3g} to {float(array.max()):.3g}")
    return "; ".join(extents)


def _listed(entries: list[Entry]) -> str:
    """The first entries, each as its name and its share or score."""
    texts = []
    for entry in entries[:SHOWN_ENTRIES]:
        text = entry["label"] or f"class {entry['index']}"
        if "share" in entry:
            text += f" ({entry['share']:.0%})"
        elif "score" in entry:
            text += f" ({entry['score']:.3g})"
        texts.append(text)
    return ", ".join(texts)
