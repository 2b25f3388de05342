"""A compiled partition bound to memory, and run with one foreign call."""

import ctypes
import time
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import OpError
from flatlite.compiler.weights import WeightRef
from flatlite.jit import dispatch
from flatlite.jit.kernel_spec import bind
from flatlite.jit.library import Code, function
from flatlite.jit.targets import Target
from flatlite.jit.threads import Pool
from flatlite.ops.contract import Spec
from flatlite.ops.graph import Work

Arguments = ctypes.c_int64 * 4  # of the entry function
NUMBER, TABLE = 0, 1  # the first two bases; each kernel and then each buffer follows


class Image(NamedTuple):
    """A compiled partition that depends on no address."""

    numbers: Array  # the words of the entry function's table
    bases: Array  # for each, whose address is added to it
    kernels: list[Code]
    buffers: list[Spec | Array | WeightRef]  # a Spec for each that the planner places
    faults: dict[int, str]  # by the word at which a call starts
    work: dict[int, Work]  # by the word at which a stage starts
    forks: bool
    may_pause: bool


@cache
def _entry(target: Target) -> Callable[..., int]:
    return function(bind(dispatch.entry), target)


class Runner:
    def __init__(
        self, image: Image, planned: Mapping[Spec, Array], target: Target, pool: Pool | None,
        check_time: Callable[[], None],
    ) -> None:  # fmt: skip
        self._image, self._entry, self._pool, self._check_time = image, _entry(target), pool, check_time
        self._arrays = [
            planned[buffer] if isinstance(buffer, Spec) else buffer.array() if isinstance(buffer, WeightRef) else buffer
            for buffer in image.buffers
        ]
        self._table = image.numbers.copy()
        self._start = self._table.ctypes.data
        kernels = [kernel.address for kernel in image.kernels]
        self._table += np.array([0, self._start, *kernels, *(array.ctypes.data for array in self._arrays)])[image.bases]
        self._arguments = Arguments(0, self._start, pool.address if pool else 0, dispatch.PAUSE_COST)

    def step(self) -> Callable[[], object]:
        """The leanest callable that runs it. It has `timed` for the profiler, and lists the `memory` that it keeps."""
        start = partial(self._entry, self._arguments)
        wake, finish = self._pool and self._pool.wake, self._finish

        def careful() -> None:
            if wake:
                wake()
            if status := start():
                finish(status)

        step = careful if self._image.may_pause or self._image.faults or wake else start
        vars(step).update(
            timed=self._timed, memory=[*self._arrays, self._table, self._image.numbers, self._image.bases]
        )
        return step

    def _finish(self, status: int) -> None:
        arguments = self._arguments
        while status != dispatch.FINISHED:
            status = self._entry(arguments := self._resumed(arguments, status))

    def _resumed(self, arguments: "ctypes.Array[ctypes.c_int64]", status: int) -> "ctypes.Array[ctypes.c_int64]":
        if status == dispatch.FAILED:
            call = (arguments[0] - self._start) // 8
            raise OpError(self._image.faults[call].replace("{}", str(self._table[call + 2])))
        self._check_time()
        return Arguments(0, arguments[0], *arguments[2:])

    def _timed(self) -> Iterator[tuple[Work, float]]:
        """Run one instruction at a time, and give each stage's seconds, less the cost of stopping there."""
        if self._pool:
            self._pool.wake()
        nothing = Arguments(dispatch.END)
        overhead = min(self._time(Arguments(0, ctypes.addressof(nothing), 0, 0))[1] for _ in range(20))
        arguments = Arguments(0, *self._arguments[1:3], 0)
        while True:
            status, seconds = self._time(arguments)
            if work := self._image.work.get((arguments[1] - self._start) // 8):
                yield work, max(seconds - overhead, 0)
            if status == dispatch.FINISHED:
                return
            arguments = self._resumed(arguments, status)

    def _time(self, arguments: "ctypes.Array[ctypes.c_int64]") -> tuple[int, float]:
        start = time.perf_counter()
        return self._entry(arguments), time.perf_counter() - start
