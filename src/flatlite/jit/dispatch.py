"""The entry function, which runs a list of kernel calls on one or more threads. It is itself a kernel.

Its program is a table of 64-bit words, so the same code serves every model and every arena plan.

    instruction   kind, subject, destination, cost
    call          the next call or 0, the kernel's address, the kernel's arguments…
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from flatlite.jit.targets import FLUSH_RESULTS

if TYPE_CHECKING:
    from flatlite.jit.language import Builder, Local
    from flatlite.jit.memref import MemRef
    from flatlite.jit.values import Value

# Kinds of instruction, and what their subject is the address of.
END = 0
RUN = 1  # a call
FORK = 2  # one call for each thread
SKIP = 3  # a byte; if it is zero, go to the destination
INSTRUCTION_WORDS = 4

# What the entry function returns.
FINISHED, PAUSED, FAILED = range(3)
PAUSE_COST = 2**29  # about this many cycles pass between two looks at Ctrl-C and the clock

# The words of a thread pool. Those that different threads write lie on different cache lines.
LINE = 16
EPOCH, JOB, BUSY, STOP, THREADS, YIELD = range(6)  # the last is the address of the system's sched_yield
DONE, FAULT = LINE, LINE + 1
CLAIMS = 2 * LINE
IDLE_SPINS = 50_000  # a millisecond or two
SPINS_PER_YIELD = 1024


def entry(k: Builder) -> None:
    """Arguments: a slot for the answer, the first instruction, the pool or 0, and a budget.

    Once the instructions' costs pass the budget it pauses, so that Python can see Ctrl-C and the clock, and answers
    with the next instruction. If a kernel fails, it answers with that call.
    """
    here, budget = k.variable(k.arguments[1]), k.variable(k.arguments[3])
    pool, status = k.words(k.arguments[2]), k.variable(k.constant(FINISHED, "int64"))
    has_pool = k.variable(k.arguments[2] != 0)
    with k.when(has_pool.value):
        has_pool.value = k.atomic_replace(pool, BUSY, 0, 1)  # another thread's run may hold it
    with k.float_mode(FLUSH_RESULTS), k.repeat() as again:
        instruction = k.words(here.value)
        kind, subject = instruction[0], instruction[1]
        here.value += 8 * INSTRUCTION_WORDS
        fault = k.variable(k.constant(0, "int64"))
        with k.when(kind == RUN):
            fault.value = _run_calls(k, subject)
        with k.when((kind == FORK) & has_pool.value):
            fault.value = _fork(k, pool, subject)
        with k.when((kind == FORK) & ~has_pool.value), k.loop(pool[THREADS]) as part:
            fault.value = k.select(fault.value != 0, fault.value, _run_calls(k, k.words(subject)[part]))
        with k.when(kind == SKIP):
            here.value = k.select(k.array(k.pointer(subject), bool)[0], here.value, instruction[2])
        budget.value -= instruction[3]
        with k.when(budget.value < 0):
            status.value, k.arguments[0] = PAUSED, here.value
        with k.when(fault.value != 0):
            status.value, k.arguments[0] = FAILED, fault.value
        again.value = (kind != END) & (status.value == FINISHED)
    with k.when(has_pool.value):
        k.atomic_store(pool, BUSY, 0)
    k.finish(status.value)


def worker(k: Builder) -> None:
    """Arguments: the pool, and this thread's number. It helps with each fork, and returns once idle for a while."""
    pool, own = k.words(k.arguments[0]), k.arguments[1]
    seen, idle = k.variable(k.constant(0, "int64")), k.variable(k.constant(0, "int64"))
    spins = k.variable(k.constant(0, "int64"))
    with k.float_mode(FLUSH_RESULTS), k.repeat() as again:
        epoch = k.atomic_load(pool, EPOCH)
        with k.when(epoch != seen.value):
            seen.value, idle.value, spins.value = epoch, 0, 0
            _take_parts(k, pool, epoch, own)
        _wait(k, pool, spins)
        idle.value += 1 - k.atomic_load(pool, BUSY)
        again.value = (idle.value < IDLE_SPINS) & (k.atomic_load(pool, STOP) == 0)


def _wait(k: Builder, pool: MemRef, spins: Local) -> None:
    """Spin once. Now and then give way, in case the thread that is awaited needs this very core."""
    k.pause()
    spins.value += 1
    with k.when(spins.value & (SPINS_PER_YIELD - 1) == 0):
        k.call_at(pool[YIELD], pool)


def _run_calls(k: Builder, first: Value) -> Value:
    """The call that failed, or 0."""
    with k.scope():
        here = k.variable(first)
        with k.when(first != 0), k.repeat() as again:
            call = k.words(here.value)
            succeeded = k.call_at(call[1], k.words(here.value + 16)) == 0
            here.value = k.select(succeeded, call[0], here.value)
            again.value = succeeded & (here.value != 0)
        return here.value


def _fork(k: Builder, pool: MemRef, parts: Value) -> Value:
    epoch = pool[EPOCH] + 1
    pool[JOB] = parts
    k.atomic_store(pool, EPOCH, epoch)
    _take_parts(k, pool, epoch, k.constant(0, "int64"))
    spins = k.variable(k.constant(0, "int64"))
    with k.repeat() as again:
        _wait(k, pool, spins)
        again.value = k.atomic_load(pool, DONE) != epoch * pool[THREADS]
    fault = -pool[FAULT]
    with k.when(fault != 0):
        pool[FAULT] = 0
    return fault


def _take_parts(k: Builder, pool: MemRef, epoch: Value, own: Value) -> None:
    """Run this thread's part, then any that is still unclaimed: nobody waits for a thread that is asleep or gone."""
    threads = pool[THREADS]
    with k.loop(threads) as turn:
        ahead = own + k.number(turn)
        part = k.select(ahead < threads, ahead, ahead - threads)
        claim = part * LINE + CLAIMS
        with k.when(k.atomic_load(pool, claim) < epoch), k.when(k.atomic_replace(pool, claim, epoch - 1, epoch)):
            fault = _run_calls(k, k.words(pool[JOB])[part])
            with k.when(fault != 0):
                k.atomic_maximum(pool, FAULT, -fault)  # the earliest call, as on one thread
            k.atomic_add(pool, DONE, 1)
