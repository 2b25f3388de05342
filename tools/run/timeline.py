"""`flatlite run --timeline`: what is heard when, or sound event detection.

The model scores each window of a clip, or several frames within each. Successive frames that rank the same class are
merged into one event.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from flatlite.base.errors import ArgumentError
from flatlite.predict.job import Result
from flatlite.predict.ranking import ONE_CLASS_THRESHOLD, Entry, Ranking
from flatlite.tools.run.records import Destination
from flatlite.tools.run.stream import TIME_DIGITS, Fields
from flatlite.tools.terminal import Reporter, print_table


class Frame(NamedTuple):
    """A stretch of the clip, in seconds, with the best classes that reach the threshold in it."""

    start: float
    end: float
    ranking: Ranking


@dataclass
class SoundEvent:
    """A stretch of the clip, in seconds, throughout which a class is among the best."""

    start: float
    end: float
    entry: Entry  # the class, with its highest score so far

    def record(self) -> dict[str, Any]:
        return {"start": self.start, "end": self.end} | self.entry


class EventFinder:
    """Merges successive frames into events."""

    def __init__(self) -> None:
        self.ongoing: dict[int, SoundEvent] = {}  # by class

    def add(self, frame: Frame) -> Iterator[SoundEvent]:
        """Take the next frame, and give the events that ended before it."""
        heard = {entry["index"]: entry for entry in frame.ranking}
        for index in list(self.ongoing):
            if index not in heard:
                yield self.ongoing.pop(index)
        for index, entry in heard.items():
            event = self.ongoing.setdefault(index, SoundEvent(frame.start, frame.end, entry))
            event.end = frame.end
            if entry["score"] > event.entry["score"]:
                event.entry = entry


def write_timeline(
    steps: Iterable[tuple[Fields, Result]], threshold: float | None, destination: Destination, notes: list[str]
) -> int:
    """Write the events in a clip: each as it ends if it is live, or else all by their start. Returns the exit code.

    If the clip ends early, so do the events that were going on, and all are still written.
    """
    is_table = not (destination.is_live or destination.path or destination.as_json)
    report_new = Reporter()
    finder = EventFinder()
    held: list[SoundEvent] = []
    with destination.opened() as recorder:

        def write(event: SoundEvent) -> None:
            report_new(notes)
            recorder.write(event.record())

        take = write if destination.is_live else held.append
        try:
            for frame in _frames(steps, threshold):
                for event in finder.add(frame):
                    take(event)
        finally:
            for event in finder.ongoing.values():
                take(event)
            held.sort(key=lambda event: (event.start, -event.entry["score"]))
            if held and is_table:
                report_new(notes)
                print_table([">Start", ">End", ">Score", "Heard"], map(_table_row, held))
            else:
                for event in held:
                    write(event)

    if not (held or destination.is_live):
        min_score = ONE_CLASS_THRESHOLD if threshold is None else threshold
        notes.append(f"no class reaches {min_score}; a lower --threshold lets more through")
    report_new(notes)
    return 0


def _frames(steps: Iterable[tuple[Fields, Result]], threshold: float | None) -> Iterator[Frame]:
    """The scored frames of all windows, end to end.

    A model may score several frames in a window, which share its time equally. A last window that overlaps the one
    before counts only where it is new.
    """
    covered_until = 0.0
    for fields, result in steps:
        if "start" not in fields:
            raise ArgumentError("--timeline is for sound, and no input is a clip")
        name, rankings = _scored_output(result)
        min_score = threshold
        if min_score is None and result.arrays[name].shape[-1] == 1:  # a lone class is always the best
            min_score = ONE_CLASS_THRESHOLD

        boundaries = np.linspace(fields["start"], fields["end"], len(rankings) + 1)
        ends = boundaries[1:].round(TIME_DIGITS).tolist()
        for end, ranking in zip(ends, rankings, strict=True):
            if end <= covered_until:
                continue
            if min_score is not None:
                ranking = [entry for entry in ranking if entry["score"] >= min_score]
            yield Frame(covered_until, end, ranking)
            covered_until = end


def _scored_output(result: Result) -> tuple[str, list[Ranking]]:
    """The name of the one output that scores classes, and its ranking for each frame of the window."""
    scored = []
    for name, ranked in result.rankings.items():
        if not ranked:
            continue
        rankings = ranked if isinstance(ranked[0], list) else [ranked]
        first_entry = rankings[0][0]
        if "score" in first_entry:
            scored.append((name, rankings))
    if not scored:
        raise ArgumentError("--timeline needs an output that scores classes, and the model has none")
    if len(scored) > 1:
        raise ArgumentError(f"{len(scored)} outputs could score the classes: give --labels, to tell which")
    return scored[0]


def _table_row(event: SoundEvent) -> list[str]:
    entry = event.entry
    name = entry["label"] or f"class {entry['index']}"
    return [_clock_time(event.start), _clock_time(event.end), f"{entry['score']:.3g}", name]


def _clock_time(seconds: float) -> str:
    """Seconds as 1:05.25, or from an hour on as 1:01:05.25."""
    minutes, rest = divmod(round(seconds, 2), 60)
    hours, minutes = divmod(int(minutes), 60)
    if hours:
        return f"{hours}:{minutes:02}:{rest:05.2f}"
    return f"{minutes}:{rest:05.2f}"
