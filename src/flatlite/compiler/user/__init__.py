"""The language in which users write native kernels for their custom ops. `docs/custom-ops.md` is its manual.

It is a checked front to the JIT's own builder. An op's `kernel` method runs once to *write* the kernel, which emits
code, and that code *runs* on each invoke. What would silently go wrong between the two is refused with a TypeError
that says what to write instead.

`lowering.py` makes a task of the op and calls its method. `language.py` has the `k` and the tensors that the method is
given, and `values.py` its numbers. `parallel_loop.py` shares a loop among threads, and `early_exits.py` refuses
Python's own jumps.
"""
