"""A persistent pool of threads that help the entry function."""

import ctypes
import os
import sys
import threading
import weakref
from collections.abc import Callable

import numpy as np

from flatlite.base.arrays import Array
from flatlite.jit import dispatch
from flatlite.jit.kernel_spec import bind
from flatlite.jit.library import function
from flatlite.jit.targets import Target


class Pool:
    """A thread pool: the words that `dispatch` lays out, and the Python threads that run its worker on them.

    `threads` counts the caller too, and `address` is what the entry function takes. Workers spin in generated code for
    a millisecond or two after each run, and then sleep. They end with this object.
    """

    def __init__(self, threads: int, target: Target) -> None:
        self._spin = function(bind(dispatch.worker), target)
        self._threads = threads
        self.target = target
        self._words = np.zeros(dispatch.CLAIMS + threads * dispatch.LINE, np.int64)
        self.address = self._words.ctypes.data
        self._start_afresh()
        _pools.add(self)

    def _start_afresh(self) -> None:
        """Set up the state of a pool that has no workers yet: when it is made, and in a forked child."""
        self._words[:] = 0
        self._words[dispatch.THREADS] = self._threads
        self._words[dispatch.YIELD] = _address_of_yield()
        self._awake = threading.Event()
        self._workers: list[threading.Thread] = []
        self._max_workers = self._threads - 1
        weakref.finalize(self, _stop, self._words, self._awake, self._workers)

    def wake(self) -> None:
        """Start or rouse the workers. If the system refuses a thread, the others take its part of each run."""
        if self._awake.is_set():
            return
        self._awake.set()
        while len(self._workers) < self._max_workers:
            number = len(self._workers) + 1  # the caller is thread 0
            arguments = (self._spin, self._words, number, self._awake)
            worker = threading.Thread(target=_work, args=arguments, name="flatlite", daemon=True)
            try:
                worker.start()
            except RuntimeError:
                self._max_workers = len(self._workers)  # asking again would slow every run
            else:
                self._workers.append(worker)


def _address_of_yield() -> int:
    """The address of the system's function that gives this core to another thread."""
    if sys.platform == "win32":
        give_way = ctypes.windll.kernel32.SwitchToThread
    else:
        give_way = ctypes.CDLL(None).sched_yield
    return ctypes.cast(give_way, ctypes.c_void_p).value or 0


def _work(spin: Callable[..., int], words: Array, number: int, awake: threading.Event) -> None:
    """A worker thread's life: sleep until woken, spin in generated code until idle, and so on until stopped.

    It is not given the pool itself, which could then never be collected.
    """
    arguments = (ctypes.c_int64 * 2)(words.ctypes.data, number)
    while awake.wait():
        spin(arguments)
        awake.clear()
        if words[dispatch.STOP]:
            awake.set()  # for the others
            return


def _stop(words: Array, awake: threading.Event, workers: list[threading.Thread]) -> None:
    """End the workers of a pool that has been collected, and wait for them."""
    words[dispatch.STOP] = 1
    running = [worker for worker in workers if worker.is_alive()]
    if running:
        awake.set()
    for worker in running:
        if worker is not threading.current_thread():  # the collector can run on any thread
            worker.join()


def _forget_threads() -> None:
    """Reset every pool in a forked child, which inherits none of the workers."""
    for pool in _pools:
        pool._start_afresh()


_pools: weakref.WeakSet[Pool] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
