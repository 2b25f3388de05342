"""Binding a compiled partition to memory, and running it with one foreign call.

The entry function (`jit/dispatch.py`) walks a table of 64-bit words. An `Image` holds that table with no addresses in
it: each word is a number plus the address of its *base*, much as in an object file's relocations. Binding adds those.
"""

import ctypes
import time
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import OpError
from flatlite.compiler.weights import TableRef, VariableRef, WeightRef
from flatlite.jit import dispatch
from flatlite.jit.cpython import quick_call
from flatlite.jit.kernel_spec import bind
from flatlite.jit.library import Code, function
from flatlite.jit.targets import Target
from flatlite.ops.contract import Spec
from flatlite.ops.graph import Work

if TYPE_CHECKING:
    from flatlite.jit.threads import Pool

# The first two bases: the address 0, for a plain number, and the table itself. Each kernel and each buffer follows.
NUMBER = 0
TABLE = 1

WORD_BYTES = 8
CULPRIT_WORD = 2  # of a call that has failed: the kernel leaves there the index that was out of range
ANSWER, FIRST_INSTRUCTION, POOL, BUDGET = range(4)  # the entry function's arguments
OVERHEAD_SAMPLES = 20


Buffer = Spec | Array | WeightRef | TableRef | VariableRef  # a Spec for each that the planner places


class Image(NamedTuple):
    """A compiled partition that depends on no address."""

    numbers: Array  # the words of the entry function's table
    bases: Array  # for each, whose address is added to it
    kernels: list[Code]
    buffers: list[Buffer]
    faults: dict[int, str]  # the message for each call that can fail, by the word at which it starts
    work: dict[int, Work]  # for the profiler, by the word at which a stage starts
    forks: bool  # whether any stage uses several threads
    may_pause: bool  # whether a run can be long enough to return to Python on the way


class Arguments(ctypes.Array[ctypes.c_int64]):
    """The entry function's arguments. They are raw addresses, so they also hold whatever owns those."""

    _type_ = ctypes.c_int64
    _length_ = 4
    owners: object = None


@cache
def _entry_function(target: Target) -> Callable[..., int]:
    return function(bind(dispatch.entry), target)


class Runner:
    """An image whose table has been given the addresses of its kernels and buffers.

    `planned` has the memory that the image does not hold: the planner's buffers, and the tables in the model's bytes.
    """

    def __init__(
        self,
        image: Image,
        planned: Mapping[Any, Array],
        target: Target,
        pool: "Pool | None",
        check_time: Callable[[], None],
    ) -> None:
        self._image = image
        self._entry = _entry_function(target)
        self._pool = pool
        self._check_time = check_time
        self._arrays = [_array_for(buffer, planned) for buffer in image.buffers]

        self._table = image.numbers.copy()
        self._table_address = self._table.ctypes.data
        kernel_addresses = [kernel.address for kernel in image.kernels]
        buffer_addresses = [array.ctypes.data for array in self._arrays]
        base_addresses = np.array([0, self._table_address, *kernel_addresses, *buffer_addresses])
        self._table += base_addresses[image.bases]

        self._arguments = Arguments(0, self._table_address, pool.address if pool else 0, dispatch.PAUSE_COST)
        self._arguments.owners = image, self._arrays, self._table, pool

    def runnable(self) -> Callable[[], object]:
        """The leanest callable that runs it: the bare foreign call, if it has no threads and cannot pause or fail."""
        start = quick_call(self._entry, self._arguments)
        if not (self._image.may_pause or self._image.faults or self._pool):
            return start
        wake = self._pool.wake if self._pool else None
        finish = self._finish

        def run_to_the_end() -> None:
            if wake:
                wake()
            if status := start():
                finish(status)

        return run_to_the_end

    def held_memory(self) -> list[Array]:
        """Every array that it keeps alive."""
        return [*self._arrays, self._table, self._image.numbers, self._image.bases]

    def _finish(self, status: int) -> None:
        """Resume a run that has stopped, as often as it takes."""
        arguments = self._arguments
        while status != dispatch.FINISHED:
            arguments = self._resumed(arguments, status)
            status = self._entry(arguments)

    def _resumed(self, arguments: Arguments, status: int) -> Arguments:
        """The arguments that go on from a pause. Raises instead if a kernel has failed, or the time is up."""
        if status == dispatch.FAILED:
            call = self._word_at(arguments[ANSWER])
            culprit = self._table[call + CULPRIT_WORD]
            raise OpError(self._image.faults[call].replace("{}", str(culprit)))
        self._check_time()
        return Arguments(0, arguments[ANSWER], arguments[POOL], arguments[BUDGET])

    def timed(self) -> Iterator[tuple[Work, float]]:
        """Run one instruction at a time, and give each stage's seconds, less the cost of stopping there."""
        if self._pool:
            self._pool.wake()
        empty_table = Arguments(dispatch.END)
        empty_run = Arguments(0, ctypes.addressof(empty_table), 0, 0)
        overhead = min(self._time(empty_run)[1] for _ in range(OVERHEAD_SAMPLES))
        arguments = Arguments(0, self._table_address, self._arguments[POOL], 0)  # with no budget, each one pauses
        while True:
            status, seconds = self._time(arguments)
            if work := self._image.work.get(self._word_at(arguments[FIRST_INSTRUCTION])):
                yield work, max(seconds - overhead, 0)
            if status == dispatch.FINISHED:
                return
            arguments = self._resumed(arguments, status)

    def _time(self, arguments: Arguments) -> tuple[int, float]:
        """Call the entry function once, and give its status and the seconds that it took."""
        start = time.perf_counter()
        status = self._entry(arguments)
        return status, time.perf_counter() - start

    def _word_at(self, address: int) -> int:
        return int(address - self._table_address) // WORD_BYTES


def _array_for(buffer: Buffer, planned: Mapping[Any, Array]) -> Array:
    """The memory of one of an image's buffers: in the arena, in the weight store, a variable's, or its own."""
    if isinstance(buffer, Spec | TableRef):
        return planned[buffer]
    if isinstance(buffer, WeightRef):
        return buffer.array()
    if isinstance(buffer, VariableRef):
        return buffer.array
    return buffer
