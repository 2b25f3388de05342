"""One run, from what the user gave to the results that they asked for."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from flatlite.schema.errors import ArgumentError
from flatlite.schema.model import Array
from flatlite.tools.io.conversion import Settings, affine_text, dequantized
from flatlite.tools.io.inputs import Given, to_feeds
from flatlite.tools.loading import Endpoint, Port
from flatlite.tools.run.labels import Labels, rank_outputs


class Result(NamedTuple):
    arrays: dict[str, Array]
    rankings: dict[str, Any]

    def values(self) -> dict[str, Any]:
        return self.arrays | self.rankings

    def without(self, names: Set[str]) -> "Result":
        return Result(*({name: value for name, value in part.items() if name not in names} for part in self))


@dataclass(frozen=True)
class Job:
    endpoint: Endpoint
    settings: Settings
    labels: Labels | None
    top: int | None

    def __call__(self, given: Mapping[Port, Given], notes: list[str]) -> Result:
        runs = [self.endpoint(feed) for feed in to_feeds(given, self.endpoint, self.settings, notes)]
        arrays, scores = {}, {}
        for port in self.endpoint.outputs:
            windows = [run[port] for run in runs]
            if port.scale is not None and not self.settings.raw:
                notes.append(f"{port.name}: dequantised from {port.dtype} ({affine_text(port.scale, port.zero_point)})")
                windows = [dequantized(window, port.scale, port.zero_point) for window in windows]
            if len(windows) == 1:
                arrays[port] = scores[port] = windows[0]
                continue
            arrays[port] = joined(port.name, windows)
            is_score = port.dtype.kind == "f" or port.scale is not None
            scores[port] = np.asarray(np.mean(windows, axis=0, dtype=np.float32)) if is_score else arrays[port]
        rankings = rank_outputs(scores, self.labels, self.top) if self.top else {}
        if rankings and len(runs) > 1:
            notes.append("the classes are ranked by their mean over the windows")
        return Result({p.name: array for p, array in arrays.items()}, {p.name: best for p, best in rankings.items()})


def joined(name: str, parts: Sequence[Array]) -> Array:
    """An output of several runs, on a first axis."""
    if len({part.shape for part in parts}) > 1:
        raise ArgumentError(f"output {name!r} has another shape for each window, so they cannot be joined")
    return np.concatenate(parts) if parts[0].shape[:1] == (1,) else np.stack(parts)
