"""Reading the weights of a one-row product as several streams at once.

Such a product uses each weight once, so it waits for memory. A core's prefetcher runs only a few cache lines ahead of
each sequential stream of reads, so several streams keep more lines in flight than one does. The channels are therefore
cut into long runs, and each tile takes the next panel of every run. With 8 panels in 3 streams:

    panel    0 1 2 3 4 5 6 7
    stream   a a a b b b c c
    tile     0 1 2 0 1 2 0 1

Only the order of the channels changes. Each sum keeps its own.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from flatlite.base.integers import ceil_div

if TYPE_CHECKING:
    from flatlite.jit.language import Builder
    from flatlite.jit.memref import Lanes


def streamed_panels(k: Builder, channels: int, panel: int, max_streams: int) -> Iterator[list[Lanes]]:
    """Cover the channels with tiles, each a list of panels. Like `k.tiles`, a `for` over it emits loops."""
    panels, rest = divmod(channels, panel)
    if panels:
        length = ceil_div(panels, max_streams)
        long_streams, short_length = divmod(panels, length)
        # The last stream may be shorter than the others, which then go on without it.
        for start, stop, streams in (0, short_length, long_streams + 1), (short_length, length, long_streams):
            if start < stop:
                with k.loop(start, stop) as tile:
                    yield [k.span((tile + stream * length) * panel, panel) for stream in range(streams)]
    if rest:
        with k.scope():
            yield [k.span(panels * panel, rest)]
