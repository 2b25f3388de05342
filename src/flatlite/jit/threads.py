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
    """Workers spin in generated code for a moment after each run, and then sleep. They end with this object."""

    def __init__(self, threads: int, target: Target) -> None:
        self._spin = function(bind(dispatch.worker), target)
        self._threads, self.target = threads, target
        self._words = np.zeros(dispatch.CLAIMS + threads * dispatch.LINE, np.int64)
        self.address = self._words.ctypes.data
        self._start_afresh()
        _pools.add(self)

    def _start_afresh(self) -> None:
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
            work = (self._spin, self._words, len(self._workers) + 1, self._awake)
            worker = threading.Thread(target=_work, args=work, name="flatlite", daemon=True)
            try:
                worker.start()
            except RuntimeError:
                self._max_workers = len(self._workers)  # asking again would slow every run
            else:
                self._workers.append(worker)


def _address_of_yield() -> int:
    if sys.platform == "win32":
        give_way = ctypes.windll.kernel32.SwitchToThread
    else:
        give_way = ctypes.CDLL(None).sched_yield
    return ctypes.cast(give_way, ctypes.c_void_p).value or 0


def _work(spin: Callable[..., int], words: Array, number: int, awake: threading.Event) -> None:
    arguments = (ctypes.c_int64 * 2)(words.ctypes.data, number)
    while awake.wait():
        spin(arguments)
        awake.clear()
        if words[dispatch.STOP]:
            awake.set()  # for the others
            return


def _stop(words: Array, awake: threading.Event, workers: list[threading.Thread]) -> None:
    words[dispatch.STOP] = 1
    if running := [worker for worker in workers if worker.is_alive()]:
        awake.set()
    for worker in running:
        if worker is not threading.current_thread():  # the collector can run on any thread
            worker.join()


def _forget_threads() -> None:
    for pool in _pools:
        pool._start_afresh()


_pools: weakref.WeakSet[Pool] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
