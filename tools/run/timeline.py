"""`flatlite run --timeline`: what is heard when."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from flatlite.base.errors import ArgumentError
from flatlite.tools.predict.job import Result
from flatlite.tools.predict.labels import ONE_CLASS_THRESHOLD, Ranking
from flatlite.tools.run.records import Destination
from flatlite.tools.run.stream import Place, write_records
from flatlite.tools.terminal import Reporter, print_table


@dataclass
class Hearing:
    """A class that is among the best in successive windows."""

    start: float
    end: float
    entry: dict[str, Any]

    def record(self) -> dict[str, Any]:
        return {"start": self.start, "end": self.end} | self.entry


def write_timeline(
    steps: Iterable[tuple[Place, Result]], threshold: float | None, to: Destination, is_live: bool, notes: list[str]
) -> int:
    found = _hearings(steps, threshold)
    if is_live:
        return write_records(((record, None) for record in found), to, notes)
    records = sorted(found, key=lambda record: (record["start"], -record["score"]))
    if not records:
        least = ONE_CLASS_THRESHOLD if threshold is None else threshold
        notes.append(f"no class reaches {least}; a lower --threshold lets more through")
    if to.path or to.as_json or not records:
        return write_records(((record, None) for record in records), to, notes)
    Reporter()(notes)
    print_table([">Start", ">End", ">Score", "Heard"], (_row(**record) for record in records))
    return 0


def _hearings(steps: Iterable[tuple[Place, Result]], threshold: float | None) -> Iterator[dict[str, Any]]:
    """Each hearing with its highest score, as soon as it has ended."""
    going_on: dict[int, Hearing] = {}
    for start, end, ranking in _moments(steps, threshold):
        heard = {entry["index"]: entry for entry in ranking}
        yield from (going_on.pop(index).record() for index in list(going_on) if index not in heard)
        for index, entry in heard.items():
            hearing = going_on.setdefault(index, Hearing(start, end, entry))
            hearing.end, hearing.entry = end, max(hearing.entry, entry, key=lambda entry: entry["score"])
    yield from map(Hearing.record, going_on.values())


def _moments(steps: Iterable[tuple[Place, Result]], threshold: float | None) -> Iterator[tuple[float, float, Ranking]]:
    """A model may score several frames in a window. A last window counts only where it is new."""
    reached = 0.0
    for place, result in steps:
        if "start" not in place:
            raise ArgumentError("--timeline is for sound, and no input is a clip")
        ranked = {name: best if isinstance(best[0], list) else [best] for name, best in result.rankings.items() if best}
        if not (scored := [name for name, frames in ranked.items() if "score" in frames[0][0]]):
            raise ArgumentError("--timeline needs an output that scores classes, and the model has none")
        if len(scored) > 1:
            raise ArgumentError(f"{len(scored)} outputs could score the classes: give --labels, to tell which")
        frames, is_alone = ranked[scored[0]], result.arrays[scored[0]].shape[-1] == 1  # and so always the best
        least = ONE_CLASS_THRESHOLD if threshold is None and is_alone else threshold
        ends = np.linspace(place["start"], place["end"], len(frames) + 1)[1:].round(6).tolist()
        for end, ranking in zip(ends, frames, strict=True):
            if end > reached:
                yield reached, end, [entry for entry in ranking if least is None or entry["score"] >= least]
                reached = end


def _row(start: float, end: float, index: int, label: str | None, score: float) -> list[str]:
    return [_clock(start), _clock(end), f"{score:.3g}", label or f"class {index}"]


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds, 2), 60)
    hours, minutes = divmod(int(minutes), 60)
    return f"{hours}:{minutes:02}:{rest:05.2f}" if hours else f"{minutes}:{rest:05.2f}"
