"""Running a graph in a child process, so that a crash or a hang is a finding."""

import multiprocessing
import signal
from collections import defaultdict
from contextlib import nullcontext
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np
from ai_edge_litert import interpreter as litert

from tests.fuzz.graphs.graph import FEEDS, Graph
from tests.support.compiled import EAGERLY_SPARSE, TESTED_TARGETS, load, low_thresholds, short_stages
from tests.support.micro import micro_here
from tests.support.resizing import mark_axes, wander

MAX_SECONDS, JOBS_PER_PROCESS = 120, 200
RESIZES = 2
SHORT_STAGE_COST = 3000

Outcome = list[list[np.ndarray]] | str  # the outputs for each feed, or what went wrong


class Engine(NamedTuple):
    name: str  # "litert", "micro", "numpy", or a native target
    threads: int = 1
    is_squeezed: bool = False  # small graphs take the compiler's paths for large ones
    resizing_seed: int | None = None  # if set, its sizes vary, and it has had other shapes first
    numerics: str = "litert"
    pauses_often: bool = False  # small tasks are cut into stages, as huge ones are

    def __str__(self) -> str:
        manner = ", squeezed" * self.is_squeezed + ", resized" * (self.resizing_seed is not None)
        manner += ", pausing often" if self.pauses_often else ""
        return self.name + f" on {self.threads} threads" * (self.threads > 1) + manner

    def run(self, graph: Graph) -> Outcome:
        """Native code never shares a process with an oracle."""
        return _WORKERS[self.name if self.name in ("litert", "micro", "numpy") else None].run(self, graph)

    def run_here(self, graph: Graph) -> Outcome:
        with short_stages(SHORT_STAGE_COST) if self.pauses_often else nullcontext():
            return self._results(graph)

    def _results(self, graph: Graph) -> Outcome:
        if self == MICRO:
            return micro_here(graph.build(), [[t.feeds[feed] for t in graph.inputs] for feed in range(FEEDS)])
        interpreter, results = self._interpreter(graph), []
        places = [details["index"] for details in interpreter.get_input_details()]
        for feed in range(FEEDS):
            for place, t in zip(places, graph.inputs, strict=True):
                interpreter.set_tensor(place, t.feeds[feed])
            interpreter.invoke()
            results.append([np.asarray(interpreter.get_tensor(d["index"])) for d in interpreter.get_output_details()])
            for place, t in zip(places, graph.inputs, strict=True) if self != LITERT else ():
                assert np.array_equal(interpreter.get_tensor(place), t.feeds[feed]), "an input was overwritten"
        return results

    def _interpreter(self, graph: Graph) -> Any:
        model = graph.build()
        if self != LITERT:
            with low_thresholds(**EAGERLY_SPARSE) if self.is_squeezed else nullcontext():
                make = partial(load, model, TESTED_TARGETS.get(self.name), self.threads, numerics=self.numerics)
                if self.resizing_seed is None:
                    return make()
                rng = np.random.default_rng(self.resizing_seed)
                mark_axes(interpreter := make(allocate=False), rng)
                wander(interpreter, partial(make, allocate=False), [t.feeds[0] for t in graph.inputs], rng, RESIZES)
                return interpreter
        reference = litert.OpResolverType.BUILTIN_REF
        interpreter = litert.Interpreter(model_content=model, experimental_op_resolver_type=reference)
        interpreter.allocate_tensors()
        return interpreter


class _Worker:
    """A child process, which is replaced now and then, and when it dies."""

    def __init__(self) -> None:
        self.process: Any = None
        self.jobs = 0

    def run(self, engine: Engine, graph: Graph) -> Outcome:
        if self.process and self.jobs % JOBS_PER_PROCESS == 0:
            self._stop()
        if not self.process:
            self.pipe, theirs = multiprocessing.Pipe()
            self.process = multiprocessing.get_context("fork").Process(target=self._serve, args=(theirs,), daemon=True)
            self.process.start()
            theirs.close()
        self.jobs += 1
        try:
            self.pipe.send((engine, graph))
            if self.pipe.poll(MAX_SECONDS):
                return self.pipe.recv()
            self._stop()
            return f"no answer in {MAX_SECONDS} s"
        except (EOFError, OSError):
            self.process.join()
            status = self._stop()
            return f"died of {signal.Signals(-status).name if status < 0 else status}"

    def _stop(self) -> int:
        process, self.process = self.process, None
        process.kill()
        process.join()
        return process.exitcode

    def _serve(self, pipe: Connection) -> None:
        self.pipe.close()
        while True:
            engine, graph = pipe.recv()
            try:
                pipe.send(engine.run_here(graph))
            except Exception as error:
                pipe.send(f"{type(error).__name__}: {' '.join(str(error).split())[:300]}")


LITERT, MICRO = Engine("litert"), Engine("micro")
_WORKERS: dict[str | None, _Worker] = defaultdict(_Worker)
