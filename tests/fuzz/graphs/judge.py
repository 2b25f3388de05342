"""Telling whether two engines agree on a graph, and shrinking one on which they do not."""

import numpy as np

from tests.fuzz.graphs.engines import Engine, Outcome
from tests.fuzz.graphs.graph import F32, FEEDS, Graph


def difference(graph: Graph, got: Outcome, wanted: Outcome, *, exactly: bool = False) -> str | None:
    """What is wrong with `got`. An oracle with no answer finds nothing."""
    if isinstance(wanted, str) or isinstance(got, str):
        return None if isinstance(wanted, str) else got
    for feed in range(FEEDS):
        for number, (t, a, b) in enumerate(zip(graph.outputs, got[feed], wanted[feed], strict=True)):
            if (a.shape, a.dtype) != (b.shape, b.dtype):
                return f"output {number} is {a.dtype}{list(a.shape)}, not {b.dtype}{list(b.shape)}"
            error = np.abs(a.astype(float) - b)
            allowed = max(t.slack, 1e-6) * max(np.abs(b).max(), t.rms) if t.dtype == F32 else t.slack
            if (wrong := ~(error <= allowed * (not exactly))).any():
                at = tuple(map(int, np.argwhere(wrong)[0]))
                summary = f"{wrong.sum()} of {a.size} differ, by up to {error.max():.4g}"
                return f"output {number}, run {feed}: {summary}; at {at} {a[at]}, not {b[at]}"
    return None


def shrunk(graph: Graph, engine: Engine, oracle: Engine) -> Graph:
    """Drop nodes and outputs while the failure stays. What a dropped node wrote becomes an input with its values."""
    everything = Graph(graph.nodes, [node.output for node in graph.nodes])
    if isinstance(values := oracle.run(everything), str):
        return graph
    for t, *feeds in zip(everything.outputs, *values, strict=True):
        t.feeds = feeds

    def fails(smaller: Graph) -> bool:
        exactly = engine.resizing_seed is not None
        return bool(smaller.nodes and difference(smaller, engine.run(smaller), oracle.run(smaller), exactly=exactly))

    while True:
        smaller = [Graph([node], []) for node in graph.nodes if len(graph.nodes) > 2]
        smaller += [Graph([n for n in graph.nodes if n is not node], graph.exposed) for node in graph.nodes[::-1]]
        smaller += [Graph(graph.nodes, [e for e in graph.exposed if e is not t]) for t in graph.exposed]
        if not (found := next(filter(fails, smaller), None)):
            return graph
        graph = found
