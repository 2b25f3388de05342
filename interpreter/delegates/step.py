"""Steps: the pieces of a program, each bound to its memory and ready to run."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence

from flatlite.base.arrays import Array, Shape
from flatlite.interpreter.delegates.contract import Runnable
from flatlite.ops.graph import Work


class Step(ABC):
    """One piece of a run: a NumPy op, a delegate's partition, or a dynamic partition."""

    @abstractmethod
    def __call__(self) -> None:
        """Run it."""

    def runnable(self) -> Runnable:
        """The callable that runs it with the least overhead. It keeps alive all that it needs."""
        return self.__call__

    def held_memory(self) -> Sequence[Array] | None:
        """The arrays that it keeps besides its program's tensors, for the caches' accounts. None if it cannot tell."""
        return None

    def timed(self, ops: Sequence[tuple[int, str]]) -> Iterator[tuple[Work, float]]:
        """Run it for the profiler, giving each piece of its work with the seconds that it took."""
        start = time.perf_counter()
        self()
        seconds = time.perf_counter() - start
        yield self._work(ops), seconds

    def _work(self, ops: Sequence[tuple[int, str]]) -> Work:
        """What the last run did, as far as the step knows."""
        return Work(ops)

    def late_backends(self) -> Mapping[int, str]:
        """Where the last run placed those ops whose back end is chosen during a run, by their positions."""
        return {}

    def late_shape(self, index: int) -> Shape | None:
        """The shape that a tensor had in the last run, if only this step knows it."""
        return None


class OpaqueStep(Step):
    """The step of a delegate that gives only a function to call."""

    def __init__(self, run: Runnable) -> None:
        self._run = run

    def __call__(self) -> None:
        self._run()

    def runnable(self) -> Runnable:
        return self._run
