"""Timing a small model beside LiteRT on one thread, for the benchmarks of single ops."""

from ai_edge_litert.interpreter import Interpreter as LiteRTInterpreter

import flatlite
from benchmarks.rivals import made_up_feed, take_turns
from flatlite.tools.bench.timer import make_call


def times_and_lead(content: bytes, seconds: float) -> list[str]:
    """Three cells of a table: the microseconds of flatlite's call and of LiteRT's, and flatlite's lead."""
    ours = flatlite.Interpreter(model_content=content, num_threads=1)
    theirs = LiteRTInterpreter(model_content=content, num_threads=1)
    feed = made_up_feed(ours)
    times = take_turns({"ours": make_call(ours, None, feed), "theirs": make_call(theirs, None, feed)}, seconds)
    microseconds = [f"{taken * 1e6:,.1f}" for taken in times.values()]
    return [*microseconds, f"{times['theirs'] / times['ours']:.1f}×"]
