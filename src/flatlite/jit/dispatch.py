"""The entry function, which runs a list of kernel calls on one or more threads. It is itself a kernel.

Its program is a table of 64-bit words, so the same code serves every model and every arena plan.

    instruction   kind, subject, destination, cost
    call          the next call or 0, the kernel's address, the kernel's arguments…

Threads work by fork and join. A FORK has one part, a chain of calls, for each thread. The entry function publishes the
parts and raises the pool's epoch. A thread claims a part by moving that part's claim word up to the epoch, and adds 1
to DONE once it has run it. No word is reset between forks: the join waits until DONE is the epoch times the threads.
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
RUN = 1  # a chain of calls
FORK = 2  # a list with the address of one chain for each thread
SKIP = 3  # a byte; if it is zero, go to the destination
INSTRUCTION_WORDS = 4
WORD_BYTES = 8

# The words of an instruction, and those of a call.
_KIND, _SUBJECT, _DESTINATION, _COST = range(INSTRUCTION_WORDS)
_NEXT_CALL, _KERNEL, _FIRST_ARGUMENT = range(3)

# What the entry function returns.
FINISHED, PAUSED, FAILED = range(3)
PAUSE_COST = 2**29  # about this many cycles pass between two looks at Ctrl-C and the clock

# The words of a thread pool. Those that different threads write lie on different cache lines.
LINE = 16  # words from one cache line to the next
EPOCH = 0  # how many forks have begun
JOB = 1  # the subject of the latest fork
BUSY = 2  # 1 while a run holds the pool
STOP = 3  # 1 once the workers are to end
THREADS = 4  # how many there are, with the caller
YIELD = 5  # the address of the system's sched_yield
DONE = LINE  # how many parts have been run, over all forks
FAULT = LINE + 1  # minus the address of a call that failed, or 0
CLAIMS = 2 * LINE  # from here, a line for each part: the last epoch in which a thread claimed it
IDLE_SPINS = 50_000  # a millisecond or two
SPINS_PER_YIELD = 1024


def entry(k: Builder) -> None:
    """The kernel that interprets a table of instructions, and returns FINISHED, PAUSED or FAILED.

    Its arguments are a slot for the answer, the first instruction, the pool or 0, and a budget. Once the instructions'
    costs pass the budget it pauses, so that Python can see Ctrl-C and the clock, and answers with the next instruction.
    If a kernel fails, it answers with that call.
    """
    here = k.variable(k.arguments[1])
    budget = k.variable(k.arguments[3])
    pool = k.words(k.arguments[2])
    status = k.variable(k.constant(FINISHED, "int64"))
    has_pool = k.variable(k.arguments[2] != 0)
    with k.when(has_pool.value):
        has_pool.value = k.atomic_replace(pool, BUSY, 0, 1)  # another thread's run may hold it

    with k.float_mode(FLUSH_RESULTS), k.repeat() as again:
        instruction = k.words(here.value)
        kind = instruction[_KIND]
        subject = instruction[_SUBJECT]
        here.value += WORD_BYTES * INSTRUCTION_WORDS
        fault = k.variable(k.constant(0, "int64"))
        with k.when(kind == RUN):
            fault.value = _run_calls(k, subject)
        with k.when((kind == FORK) & has_pool.value):
            fault.value = _fork(k, pool, subject)
        with k.when((kind == FORK) & ~has_pool.value), k.loop(pool[THREADS]) as part:
            has_failed = fault.value != 0
            fault.value = k.select(has_failed, fault.value, _run_calls(k, k.words(subject)[part]))
        with k.when(kind == SKIP):
            condition = k.array(k.pointer(subject), bool)[0]
            here.value = k.select(condition, here.value, instruction[_DESTINATION])

        budget.value -= instruction[_COST]
        with k.when(budget.value < 0):
            status.value = PAUSED
            k.arguments[0] = here.value
        with k.when(fault.value != 0):
            status.value = FAILED
            k.arguments[0] = fault.value
        again.value = (kind != END) & (status.value == FINISHED)

    with k.when(has_pool.value):
        k.atomic_store(pool, BUSY, 0)
    k.finish(status.value)


def worker(k: Builder) -> None:
    """The kernel in which a pool's thread spins. It helps with each fork, and returns once idle for a while.

    Its arguments are the pool, and this thread's number.
    """
    pool = k.words(k.arguments[0])
    own_part = k.arguments[1]
    seen_epoch = k.variable(k.constant(0, "int64"))
    idle_spins = k.variable(k.constant(0, "int64"))
    spins = k.variable(k.constant(0, "int64"))
    with k.float_mode(FLUSH_RESULTS), k.repeat() as again:
        epoch = k.atomic_load(pool, EPOCH)
        with k.when(epoch != seen_epoch.value):
            seen_epoch.value = epoch
            idle_spins.value = 0
            spins.value = 0
            _take_parts(k, pool, epoch, own_part)
        _wait(k, pool, spins)
        idle_spins.value += 1 - k.atomic_load(pool, BUSY)  # waiting during a run does not count
        again.value = (idle_spins.value < IDLE_SPINS) & (k.atomic_load(pool, STOP) == 0)


def _wait(k: Builder, pool: MemRef, spins: Local) -> None:
    """Spin once. Now and then give way, in case the thread that is awaited needs this very core."""
    k.pause()
    spins.value += 1
    with k.when(spins.value & (SPINS_PER_YIELD - 1) == 0):
        k.call_at(pool[YIELD], pool)


def _run_calls(k: Builder, first: Value) -> Value:
    """Run a chain of calls until one fails, and give that call's address, or else 0. A `first` of 0 runs none."""
    with k.scope():
        here = k.variable(first)
        with k.when(first != 0), k.repeat() as again:
            call = k.words(here.value)
            kernel = call[_KERNEL]
            arguments = k.words(here.value + WORD_BYTES * _FIRST_ARGUMENT)
            succeeded = k.call_at(kernel, arguments) == 0
            here.value = k.select(succeeded, call[_NEXT_CALL], here.value)
            again.value = succeeded & (here.value != 0)
        return here.value


def _fork(k: Builder, pool: MemRef, parts: Value) -> Value:
    """Offer the parts to the pool, work on them too, and wait for them all. Give the call that failed, or 0."""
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


def _take_parts(k: Builder, pool: MemRef, epoch: Value, own_part: Value) -> None:
    """Run this thread's part, then steal any that is unclaimed: nobody waits for a thread that is asleep or gone."""
    threads = pool[THREADS]
    with k.loop(threads) as iteration:
        ahead = own_part + k.number(iteration)
        part = k.select(ahead < threads, ahead, ahead - threads)
        claim = part * LINE + CLAIMS
        looks_free = k.atomic_load(pool, claim) < epoch
        with k.when(looks_free), k.when(k.atomic_replace(pool, claim, epoch - 1, epoch)):
            fault = _run_calls(k, k.words(pool[JOB])[part])
            with k.when(fault != 0):
                # Negated, the lowest address is the unsigned maximum. So the earliest call wins, as on one thread.
                k.atomic_maximum(pool, FAULT, -fault)
            k.atomic_add(pool, DONE, 1)
